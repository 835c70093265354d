// The one way gpushim starts a process, from a job or from a command.
//
// It uses vfork. fork is slow in a large process, and runs the program's fork handlers. posix_spawn fails when the
// address space is full, and cannot have the child die with its parent.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace gpushim::sys {

struct Program {
  std::vector<std::string> command;    // the first word is a path
  std::vector<std::string> variables;  // "NAME=value"
};

// Returns 0, or the errno. The child has a session of its own and default signal handling, and `streams` become its
// descriptors from 0 up. It gets `signal_when_orphaned` if this thread ends first.
int spawn(const Program& program, std::vector<int> streams, int signal_when_orphaned, pid_t& child);

struct Exchange {
  std::chrono::milliseconds limit;
  Bytes input = {};  // for the child's stdin
  // These get what the child writes to its descriptors from 1 up. The next is for its result: one line, written
  // last.
  std::vector<std::function<void(Bytes)>> outputs = {};
  // Called often while the child runs. It may throw.
  std::function<void()> heartbeat = [] {};
};

struct Reply {
  int error = 0;  // the errno, if the child could not be started
  bool is_late = false;
  std::optional<std::string> result = {};  // nothing if the child ended without one
};

// Runs a child until it has given its result, and then sees that it ends. The result stands in for an exit status,
// which a program that ignores SIGCHLD, or that reaps every child, would take away.
Reply run_exchange(const Program& program, const Exchange& exchange);

}  // namespace gpushim::sys
