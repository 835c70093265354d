#include "base/shield.h"

#include <pthread.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <initializer_list>

// Defined only in a program that is built with ThreadSanitizer or MemorySanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreReadsBegin(const char* file, int line);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreReadsEnd(const char* file, int line);
[[gnu::weak, gnu::visibility("default")]] void __msan_scoped_disable_interceptor_checks();
[[gnu::weak, gnu::visibility("default")]] void __msan_scoped_enable_interceptor_checks();
}
// NOLINTEND(bugprone-reserved-identifier)

namespace gpushim {
namespace {

// A host's sanitizer sees the core's calls to malloc and memcmp, but not its locks or its stores, and would report
// them.
void hide_from_sanitizers([[maybe_unused]] bool hidden) {
#ifndef __SANITIZE_THREAD__
  // Despite its name, this pair covers writes too.
  if (auto* const mark = hidden ? AnnotateIgnoreReadsBegin : AnnotateIgnoreReadsEnd) mark("", 0);
  if (auto* const mark = hidden ? __msan_scoped_disable_interceptor_checks : __msan_scoped_enable_interceptor_checks)
    mark();
#endif
}

// The core asks the kernel whether memory can be read, and valgrind would report each probe of a bad address.
// This is a valgrind client request: instructions that do nothing on a real processor.
void hide_from_valgrind(bool hidden) {
  constexpr intptr_t change_error_reporting = 0x1801;
  const std::array<intptr_t, 6> request = {change_error_reporting, hidden ? 1 : -1};
#if defined(__x86_64__)
  asm volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
               :
               : "a"(request.data())
               : "rdx", "cc", "memory");
#else
  asm volatile(
      "mov x4, %0; ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61; orr x10, x10, x10"
      :
      : "r"(request.data())
      : "x3", "x4", "cc", "memory");
#endif
}

sigset_t signals_that_wait() {
  sigset_t signals;
  sigfillset(&signals);
  // Faults must not be blocked. Nor must SIGPWR and SIGXCPU, with which Boehm's garbage collector stops all threads:
  // it could deadlock with one that is inside malloc.
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT, SIGPWR, SIGXCPU}) {
    sigdelset(&signals, signal);
  }
  // The work may hang on a dead file system or GPU, and the job must still be easy to stop.
  for (const int signal : {SIGINT, SIGTERM}) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) sigdelset(&signals, signal);
  }
  return signals;
}

}  // namespace

[[gnu::noinline]] bool contained(Work work) noexcept {
  try {
    work();
    return true;
  } catch (...) {
    ++internal_failures;
    return false;
  }
}

void shielded(Work work) {
  const int saved_errno = errno;
  const sigset_t waiting = signals_that_wait();
  sigset_t hosts_mask;
  pthread_sigmask(SIG_BLOCK, &waiting, &hosts_mask);
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  hide_from_sanitizers(true);
  hide_from_valgrind(true);
  contained(work);
  hide_from_valgrind(false);
  hide_from_sanitizers(false);
  pthread_setcancelstate(cancel_state, nullptr);
  errno = saved_errno;
  pthread_sigmask(SIG_SETMASK, &hosts_mask, nullptr);
}

}  // namespace gpushim
