#include "preload/driver/abort.h"

#include <unistd.h>

#include <csignal>

#include "base/signals.h"

namespace gpushim::sys {
namespace {

constexpr int max_chained_handlers = 8;

constinit struct sigaction hosts_abort_action {};
constinit int abort_status = 0;

// A crash handler usually ends by restoring the previous handler and raising the signal again. SIGABRT is blocked here,
// so that raise has no effect, and this loop calls each restored handler in turn.
void run_handlers_and_exit(int signal, siginfo_t* info, void* context) {
  struct sigaction action = hosts_abort_action;
  sigaction(signal, &action, nullptr);
  for (int i = 0; i < max_chained_handlers && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN; ++i) {
    const auto ran = action.sa_handler;
    (action.sa_flags & SA_SIGINFO) != 0 ? action.sa_sigaction(signal, info, context) : action.sa_handler(signal);
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == ran) break;
  }
  _exit(abort_status);
}

}  // namespace

void abort_with_status(int status) {
  abort_status = status;
  struct sigaction action {};
  action.sa_sigaction = run_handlers_and_exit;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGABRT, &action, &hosts_abort_action);
  const sigset_t abort_only = signal_set(SIGABRT);
  pthread_sigmask(SIG_UNBLOCK, &abort_only, nullptr);
  raise(SIGABRT);
  _exit(status);
}

}  // namespace gpushim::sys
