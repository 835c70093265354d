#include "commands/scan/workers.h"

#include <sched.h>

#include <algorithm>
#include <system_error>

namespace gpushim::commands {
namespace {

// More threads gain little speed, and cost memory and load on a shared file system.
constexpr int max_threads = 8;
constexpr size_t max_waiting = 256;

}  // namespace

int Workers::spare_cores() {
  cpu_set_t cores;
  return (sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::min(CPU_COUNT(&cores), max_threads) : max_threads) - 1;
}

Workers::~Workers() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  lock.unlock();
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::start_thread() {
  --threads_to_start_;
  try {
    threads_.emplace_back([this] {
      for (std::unique_lock lock(mutex_); !closing_;) {
        if (!run_one(lock)) changed_.wait(lock);
      }
    });
  } catch (const std::system_error&) {  // a limit on processes or on memory
    threads_to_start_ = 0;
  }
}

bool Workers::run_one(std::unique_lock<std::mutex>& lock) {
  if (waiting_.empty()) return false;
  std::exception_ptr failure;
  auto job = std::move(waiting_.front());
  waiting_.pop_front();
  ++running_;
  lock.unlock();
  try {
    job();
  } catch (...) {
    failure = std::current_exception();
  }
  job = nullptr;
  lock.lock();
  if (failure && !failure_) failure_ = failure;
  if (--running_ == 0) changed_.notify_all();
  return true;
}

void Workers::add(std::function<void()> job) {
  std::unique_lock lock(mutex_);
  waiting_.push_back(std::move(job));
  if (waiting_.size() > 1 && threads_to_start_ > 0) start_thread();
  changed_.notify_one();
  if (waiting_.size() > max_waiting) run_one(lock);
  if (failure_) std::rethrow_exception(failure_);
}

void Workers::finish(const std::function<void()>& between_jobs) {
  for (std::unique_lock lock(mutex_); failure_ || running_ > 0 || !waiting_.empty();) {
    if (failure_) std::rethrow_exception(failure_);
    if (!run_one(lock)) changed_.wait_for(lock, std::chrono::milliseconds(100));
    lock.unlock();
    between_jobs();
    lock.lock();
  }
}

}  // namespace gpushim::commands
