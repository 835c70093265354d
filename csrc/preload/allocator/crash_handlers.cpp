#include "preload/allocator/crash_handlers.h"

#include <cerrno>

#include "base/environment.h"
#include "base/signals.h"
#include "model/options/options.h"
#include "preload/allocator/call_stack.h"
#include "preload/loader/hooks.h"
#include "preload/loader/readiness.h"

namespace gpushim::guards {
namespace {

using Action = struct sigaction;

constexpr std::array fatal_signals = {SIGSEGV, SIGBUS, SIGABRT, SIGILL};  // tcmalloc gives up with a trap

constinit std::array<Action, fatal_signals.size()> previous_actions{};
constinit std::atomic<void (*)(const Crash&)> examiner{nullptr};
constinit std::atomic<bool> is_trial{false};

Action& action_before(int signal) {
  return previous_actions[std::ranges::find(fatal_signals, signal) - fatal_signals.begin()];
}

void on_crash(int signal, siginfo_t* info, void* context) {
  CallStack::recover_from_own_fault();
  const int saved_errno = errno;
  auto& interrupted = *static_cast<ucontext_t*>(context);
  examiner.load()({signal, *info, interrupted});
  errno = saved_errno;
  const Action& next = action_before(signal);
  if (next.sa_handler != SIG_DFL) {
    return (next.sa_flags & SA_SIGINFO) != 0 ? next.sa_sigaction(signal, info, context) : next.sa_handler(signal);
  }
  // Send the signal again, since not every fault would recur. It arrives as this returns, so a core dump shows the
  // place of the crash.
  sigaction(signal, &next, nullptr);
  sys::send_again(*info);
  sigdelset(&interrupted.uc_sigmask, signal);  // after sigsuspend, the mask to return to may block it
}

bool is_ours(sighandler_t handler) {
  return reinterpret_cast<uintptr_t>(handler) == reinterpret_cast<uintptr_t>(on_crash);
}

template <loader::FunctionName name>
struct SetsAction {
  static inline constinit std::atomic<uintptr_t> original{0};
  static int wrapper(int signal, const Action* action, Action* old) {
    const int result = pointer_to<decltype(wrapper)>(original)(signal, action, old);
    if (result == 0 && old != nullptr && is_ours(old->sa_handler)) *old = action_before(signal);
    return result;
  }
};

template <loader::FunctionName name>
struct SetsHandler {
  static inline constinit std::atomic<uintptr_t> original{0};
  static sighandler_t wrapper(int signal, sighandler_t handler) {
    const sighandler_t old = pointer_to<decltype(wrapper)>(original)(signal, handler);
    return is_ours(old) ? SIG_DFL : old;
  }
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): Entry names a template
#define GPUSHIM_SIGNAL_HOOK(function, Entry) loader::hook_for<Entry<#function>>(#function)

constexpr std::array signal_hooks = {
    GPUSHIM_SIGNAL_HOOK(sigaction, SetsAction),    GPUSHIM_SIGNAL_HOOK(__sigaction, SetsAction),
    GPUSHIM_SIGNAL_HOOK(signal, SetsHandler),      GPUSHIM_SIGNAL_HOOK(bsd_signal, SetsHandler),
    GPUSHIM_SIGNAL_HOOK(ssignal, SetsHandler),     GPUSHIM_SIGNAL_HOOK(sigset, SetsHandler),
    GPUSHIM_SIGNAL_HOOK(sysv_signal, SetsHandler), GPUSHIM_SIGNAL_HOOK(__sysv_signal, SetsHandler),
};

// Bypasses the wrapper above.
int real_sigaction(int signal, const Action* action, Action* old) {
  const uintptr_t original = *signal_hooks[0].original;
  return (original != 0 ? pointer_to<decltype(real_sigaction)>(original) : sigaction)(signal, action, old);
}

Action action_of(int signal) {
  Action action{};
  real_sigaction(signal, nullptr, &action);
  return action;
}

bool hide_handlers(const loader::Objects& process) {
  // Sanitizers and the JVM's libjsig wrap these too. They have saved the real addresses, and would bypass our wrappers.
  const auto is_glibcs = [&](const loader::Hook& hook) {
    const loader::Binding found = process.global(hook.name);
    return found.provider == nullptr || loader::is_part_of_glibc(found.provider->map);
  };
  return std::ranges::all_of(signal_hooks, is_glibcs) && loader::install_in_glibc(process, signal_hooks);
}

void install_handler(int signal) {
  const Action before = action_of(signal);
  if (is_trial ? before.sa_handler == SIG_IGN : before.sa_handler != SIG_DFL) return;
  action_before(signal) = before;
  Action ours = before;
  ours.sa_sigaction = on_crash;
  // SA_ONSTACK only if the displaced handler had it: the program's signal stack may be too small for this handler.
  ours.sa_flags = SA_SIGINFO | (before.sa_handler != SIG_DFL ? before.sa_flags : 0);
  Action displaced{};
  real_sigaction(signal, &ours, &displaced);
  if (displaced.sa_handler != before.sa_handler)
    real_sigaction(signal, &displaced, nullptr);  // another thread has just installed it
}

}  // namespace

void catch_crashes(const loader::Objects& process, void (*examine)(const Crash&)) {
  if (!loader::main_has_begun() || examiner.exchange(examine) != nullptr) return;
  is_trial = !environment(trial_variable).empty();
  if (!is_trial && !hide_handlers(process)) return;
  for (const int signal : fatal_signals) install_handler(signal);
}

bool catches_own_faults() {
  return is_trial || (is_ours(action_of(SIGSEGV).sa_handler) && is_ours(action_of(SIGBUS).sa_handler));
}

}  // namespace gpushim::guards
