// The thread keeps the host's signal mask throughout, since a handler may read it, change it or pass it on by exec.
//
// No frame in this file may have a destructor: see shielded().

#include "preload/driver/wait.h"

#include <pthread.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "base/signals.h"
#include "preload/driver/listeners.h"

namespace gpushim::driver {
namespace {

using namespace std::chrono_literals;

// SIGINT and SIGTERM, if the host has a handler for them and has not blocked them. Without a handler they end the
// process as usual.
sigset_t interruptions() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM}) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    const bool handled = action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
    if (handled && sigismember(&blocked, signal) == 0) sigaddset(&signals, signal);
  }
  return signals;
}

// Takes one of `signals` if it comes within `length`, before its handler does. On Linux they need not be blocked.
bool take_signal(const sigset_t& signals, Clock::duration length, siginfo_t& taken) {
  const auto end = Clock::now() + length;
  do {
    const timespec time{length / 1s, length % 1s / 1ns};
    if (sigtimedwait(&signals, &taken, &time) > 0) return true;
    length = end - Clock::now();
  } while (length > 0s);
  return false;
}

// Returns whether a listener asked for a pause. Sets `interruption` if a signal cut it short.
bool pause_if_asked(const Call& call, Tries& tries, siginfo_t& interruption) {
  const sigset_t signals = interruptions();
  std::optional<Clock::duration> pause;
  tries.now = Clock::now();
  shielded([&] {
    tell(&Listener::tried, call, tries, pause);
    // Take a signal that arrived while the shield was blocking it.
    if (pause && !tries.interrupted) tries.interrupted = take_signal(signals, 0s, interruption);
  });
  if (pause && !tries.interrupted) tries.interrupted = take_signal(signals, *pause, interruption);
  return pause.has_value();
}

}  // namespace

void retry_while_asked(const Call& call, const Result& result, Work again) {
  Tries tries{.first_failed = Clock::now(), .latest = result};
  const int saved_errno = errno;
  siginfo_t interruption{};
  while (pause_if_asked(call, tries, interruption)) {
    if (tries.interrupted) continue;
    again();
    tries.previous = std::exchange(tries.latest, result);
    ++tries.count;
  }
  if (tries.interrupted) sys::send_again(interruption);
  errno = saved_errno;
}

}  // namespace gpushim::driver
