// The parent of each command that gpushim tries, so that the command's end can always be learnt.
//
// A program that ignores SIGCHLD, or reaps every child in a handler, takes the status that waitpid would give. So the
// command runs under a keeper: the `gpushim` executable, which waits for it and gives its status as a result.
#pragma once

#include <span>

#include "base/child.h"

namespace gpushim::commands {

// `program`, as the executable `keeper` would run it. The exchange must have three outputs.
sys::Program under_keeper(const std::string& keeper, sys::Program program);

// The status in the keeper's reply: negative for a signal, and nothing after a time-out. It throws std::system_error
// if the keeper or `command` could not run.
std::optional<int> status_in(const sys::Reply& reply, const std::string& command);

// The keeper's side. The command's whole process group ends with it.
void keep_child(std::span<const std::string> command);

}  // namespace gpushim::commands
