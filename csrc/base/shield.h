#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>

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

// A host's sanitizer sees the core's calls to malloc and memcmp, but not its locks or its stores, and would report
// them.
inline void hide_from_sanitizers([[maybe_unused]] bool hidden) {
#ifndef __SANITIZE_THREAD__
  // Despite its name, this pair covers writes too.
  if (auto* const mark = hidden ? AnnotateIgnoreReadsBegin : AnnotateIgnoreReadsEnd) mark("", 0);
  if (auto* const mark = hidden ? __msan_scoped_disable_interceptor_checks : __msan_scoped_enable_interceptor_checks)
    mark();
#endif
}

// How often gpushim has failed inside. The report states it, since each failure is something not seen.
inline constinit std::atomic<int> internal_failures{0};

// Runs gpushim's own work so that the host cannot tell: errno is kept, no exception escapes, and the thread is not
// cancelled in a frame that cannot unwind.
template <class Work>
void shielded(Work work) noexcept {
  const int saved_errno = errno;
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  hide_from_sanitizers(true);
  try {
    work();
  } catch (...) {
    ++internal_failures;
  }
  hide_from_sanitizers(false);
  pthread_setcancelstate(cancel_state, nullptr);
  errno = saved_errno;
}

}  // namespace gpushim
