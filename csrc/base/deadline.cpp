#include "base/deadline.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <ctime>

#include "base/bytes.h"
#include "base/shield.h"

namespace gpushim {
namespace {

void* run_and_delete(void* data) {
  shielded([&] {
    const std::unique_ptr<std::function<void()>> work(static_cast<std::function<void()>*>(data));
    (*work)();
  });
  return pointer_to<void>(syscall(SYS_gettid));
}

// A join returns just before the kernel lets the thread go, and calls such as unshare need a process to have only one.
void wait_until_gone(uintptr_t thread_id) {
  for (int tries = 0; tries < 100 && syscall(SYS_tgkill, getpid(), thread_id, 0) == 0; ++tries) usleep(50);
}

}  // namespace

Completion run_within(std::chrono::seconds limit, std::function<void()> work) {
  auto* owned = new std::function<void()>(std::move(work));
  // The host's signals are for the host's threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  pthread_t thread{};
  const bool started = pthread_create(&thread, nullptr, run_and_delete, owned) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (!started) {
    delete owned;
    return Completion::not_started;
  }
  timespec end{};
  clock_gettime(CLOCK_REALTIME, &end);
  end.tv_sec += limit.count();
  void* thread_id = nullptr;
  if (pthread_timedjoin_np(thread, &thread_id, &end) != 0) {
    pthread_detach(thread);
    return Completion::late;
  }
  wait_until_gone(address_of(thread_id));
  return Completion::finished;
}

}  // namespace gpushim
