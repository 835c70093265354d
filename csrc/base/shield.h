#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>

namespace gpushim {

// How often gpushim has failed inside. The report states it, since each failure is something not seen.
inline constinit std::atomic<int> internal_failures{0};

// Runs gpushim's own work so that the host cannot tell: errno is kept, no exception escapes, and the thread is not
// cancelled in a frame that cannot unwind.
template <class Work>
void shielded(Work work) noexcept {
  const int saved_errno = errno;
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  try {
    work();
  } catch (...) {
    ++internal_failures;
  }
  pthread_setcancelstate(cancel_state, nullptr);
  errno = saved_errno;
}

}  // namespace gpushim
