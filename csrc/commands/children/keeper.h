// A child process whose end can always be learnt.
//
// A host that ignores SIGCHLD, or reaps every child in a handler, takes the status that waitpid would give. So the
// command runs under a keeper: the `gpushim` executable, which waits for it and writes its status to a pipe.
#pragma once

#include <array>
#include <span>

#include "base/files.h"
#include "commands/context.h"

namespace gpushim::commands {

struct Pipe {
  sys::Descriptor reader;
  sys::Descriptor writer;
};
// Both ends are closed on exec. It throws std::system_error.
Pipe make_pipe();

// The command and its process group end with this object.
class KeptChild {
 public:
  // `streams` become the command's descriptors 0 to 3.
  KeptChild(const std::string& keeper, const Paths& command, const Paths& variables, const std::array<int, 4>& streams);
  KeptChild(const KeptChild&) = delete;
  KeptChild& operator=(const KeptChild&) = delete;
  ~KeptChild();

  // Becomes readable when the command has ended.
  [[nodiscard]] int descriptor() const { return fate_.reader.get(); }
  // Call it once, after that. It is negative for a signal. If the command could not run, this throws std::system_error.
  int take_status();

 private:
  std::string program_;
  Pipe fate_ = make_pipe();
  pid_t keeper_ = 0;
  bool has_ended_ = false;
};

// The keeper's side.
void keep_child(std::span<const std::string> command);

}  // namespace gpushim::commands
