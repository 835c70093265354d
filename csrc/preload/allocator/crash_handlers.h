// Signal handlers that see a crash only if it would kill the program at once, and that the program cannot detect.
//
// A handler goes in only for a signal that has none, and not before main, since runtimes such as Rust's and Python's
// check for existing handlers as they start. sigaction and signal are wrapped to report the default action in its
// place, so that a handler which the program sets later simply replaces it. The child of `gpushim load` is gpushim's
// own process: there the handlers always go in, and pass the signal on to those that they displace.
#pragma once

#include <ucontext.h>

#include <csignal>

#include "preload/loader/objects.h"

namespace gpushim::guards {

struct Crash {
  int signal;
  const siginfo_t& info;
  const ucontext_t& context;
};

// `examine` runs in the handler, and the signal then takes its course. Only for the load hook.
void catch_crashes(const loader::Objects& process, void (*examine)(const Crash&));

// Whether a fault inside `examine` would come to these handlers, and not to one of the program's.
bool catches_own_faults();

}  // namespace gpushim::guards
