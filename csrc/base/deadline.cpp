#include "base/deadline.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/shield.h"
#include "base/signals.h"

namespace gpushim {
namespace {

void* run_and_delete(void* data) {
  shielded([&] {
    const std::unique_ptr<std::function<void()>> work(static_cast<std::function<void()>*>(data));
    (*work)();
  });
  return pointer_to<void>(syscall(SYS_gettid));
}

// Of a set size, since the default follows `ulimit -s`, and may not fit in what `ulimit -v` leaves.
bool start_thread(pthread_t& thread, std::function<void()> given) {
  auto* work = new std::function<void()>(std::move(given));
  constexpr size_t stack_size = 2 << 20;
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, stack_size);
  // The new thread inherits the mask, and so never takes a signal that was meant for the host.
  const sys::SignalBlock block(sys::every_signal());
  // The host's thread-local variables are carved out of the stack. If they do not fit, fall back to the default size.
  const bool started = pthread_create(&thread, &small, run_and_delete, work) == 0 ||
                       pthread_create(&thread, nullptr, run_and_delete, work) == 0;
  pthread_attr_destroy(&small);
  if (!started) delete work;
  return started;
}

}  // namespace

// It adds up its own sleeps and reads no clock, which may be set, or faked by a preload.
bool wait_until(std::chrono::milliseconds limit, const std::function<bool()>& is_done) {
  constexpr int64_t shortest_us = 50, longest_us = 5000;
  for (int64_t slept_us = 0; !is_done();) {
    if (slept_us >= limit / std::chrono::microseconds(1)) return false;
    const int64_t pause = std::clamp(slept_us / 4, shortest_us, longest_us);
    usleep(pause);
    slept_us += pause;
  }
  return true;
}

bool run_in_background(std::function<void()> work) {
  pthread_t thread{};
  return start_thread(thread, std::move(work)) && pthread_detach(thread) == 0;
}

Completion run_within(std::chrono::seconds limit, std::function<void()> work) {
  pthread_t thread{};
  if (!start_thread(thread, std::move(work))) return Completion::not_started;
  void* thread_id = nullptr;
  if (!wait_until(limit, [&] { return pthread_tryjoin_np(thread, &thread_id) == 0; })) {
    pthread_detach(thread);
    return Completion::late;
  }
  // A join returns just before the kernel lets the thread go, and calls such as unshare need a process to have only
  // one.
  wait_until(std::chrono::milliseconds(10), [&] { return syscall(SYS_tgkill, getpid(), thread_id, 0) != 0; });
  return Completion::finished;
}

}  // namespace gpushim
