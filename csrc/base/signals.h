#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace gpushim::sys {

// Blocks signals in this thread while it lives.
class SignalBlock {
 public:
  explicit SignalBlock(const sigset_t& signals) { pthread_sigmask(SIG_BLOCK, &signals, &before_); }
  SignalBlock(const SignalBlock&) = delete;
  SignalBlock& operator=(const SignalBlock&) = delete;
  ~SignalBlock() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

template <class... Signals>
sigset_t signal_set(Signals... signals) {
  sigset_t set;
  sigemptyset(&set);
  (sigaddset(&set, signals), ...);
  return set;
}

inline sigset_t every_signal() {
  sigset_t all;
  sigfillset(&all);
  return all;
}

// Sends this thread a signal that it has already received, with the same sender and cause.
inline void send_again(siginfo_t& info) {
  if (syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), info.si_signo, &info) != 0) raise(info.si_signo);
}

}  // namespace gpushim::sys
