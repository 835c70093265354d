// Running gpushim's own work on one of the host's threads, so that the host cannot tell.
#pragma once

#include <atomic>

namespace gpushim {

// How often gpushim has failed inside. The report states it, since each failure may have hidden a finding.
inline constinit std::atomic<int> internal_failures{0};

// A lambda, borrowed for the length of a call. Unlike std::function it neither allocates nor has a destructor.
class Work {
 public:
  template <class Lambda>
  Work(const Lambda& lambda)  // NOLINT(google-explicit-constructor)
      : lambda_(&lambda), run_([](const void* erased) { (*static_cast<const Lambda*>(erased))(); }) {}
  void operator()() const { run_(lambda_); }

 private:
  const void* lambda_;
  void (*run_)(const void*);
};

// Runs `work`, and returns whether it finished. An exception is counted, and goes no further.
bool contained(Work work) noexcept;

// As contained(), for wherever the host calls into gpushim. errno is kept. Cancellation and the host's signal handlers
// wait until the work is done, since either may leave by a jump while a lock is held.
//
// A pending cancellation or handler runs as this returns, and may unwind the stack with glibc's unwinder. The core
// links its own C++ runtime, which aborts when that unwinder calls it. So no frame between the host and this call may
// have a destructor, a `try` or a `noexcept`.
void shielded(Work work);

}  // namespace gpushim
