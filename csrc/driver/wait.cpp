// No frame in this file may have a destructor: see shielded().

#include "driver/wait.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "driver/listeners.h"

// glibc's oldest form of cleanup handler, and the only one that longjmp runs as well as pthread_exit and cancellation.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
void _pthread_cleanup_push(_pthread_cleanup_buffer* buffer, void (*routine)(void*), void* argument);
void _pthread_cleanup_pop(_pthread_cleanup_buffer* buffer, int execute);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace gpushim::driver {
namespace {

using namespace std::chrono_literals;

// SIGINT and SIGTERM, where the host handles them and does not collect them itself. Without a handler they end the
// process, as ever.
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

// Returns false when one of `signals` ends it. That signal is left pending, for the host's handler.
bool sleep_for(Clock::duration length, const sigset_t& signals) {
  for (const auto end = Clock::now() + length; length > 0s; length = end - Clock::now()) {
    const timespec time{length / 1s, length % 1s / 1ns};
    siginfo_t info{};
    const int signal = sigtimedwait(&signals, &info, &time);
    if (signal < 0) continue;
    syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), signal, &info);
    return false;
  }
  return true;
}

std::optional<Clock::duration> next_pause(const Call& call, Tries& tries) {
  std::optional<Clock::duration> pause;
  tries.now = Clock::now();
  shielded([&] { tell(&Listener::tried, call, tries, pause); });
  return pause;
}

void unblock(void* signals) { pthread_sigmask(SIG_UNBLOCK, static_cast<sigset_t*>(signals), nullptr); }

}  // namespace

void retry_while_asked(const Call& call, const Result& result, Work again) {
  Tries tries{.first_failed = Clock::now(), .latest = result};
  auto pause = next_pause(call, tries);
  if (!pause) return;

  // Blocked throughout, so that one which arrives during a try still ends the wait.
  sigset_t signals = interruptions();
  _pthread_cleanup_buffer cleanup{};
  _pthread_cleanup_push(&cleanup, unblock, &signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const int saved_errno = errno;
  for (; pause; pause = next_pause(call, tries)) {
    tries.interrupted = !sleep_for(*pause, signals);
    if (tries.interrupted) continue;
    again();
    tries.previous = std::exchange(tries.latest, result);
    ++tries.count;
  }
  errno = saved_errno;
  _pthread_cleanup_pop(&cleanup, 1);
}

}  // namespace gpushim::driver
