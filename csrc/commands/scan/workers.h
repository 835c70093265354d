#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace gpushim::commands {

// Spreads jobs over the cores that this process may use. The calling thread also runs jobs, whenever the queue is
// full. A job's exception is rethrown by add() or finish().
class Workers {
 public:
  Workers() = default;
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  // Jobs that have not started are dropped.
  ~Workers();

  void add(std::function<void()> job);
  // `between_jobs` is called on this thread.
  void finish(const std::function<void()>& between_jobs);

 private:
  // Returns false if there was no job. `lock` is held before and after.
  bool run_one(std::unique_lock<std::mutex>& lock);
  void start_thread();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> waiting_;
  std::vector<std::thread> threads_;
  std::exception_ptr failure_;
  int running_ = 0;
  int threads_to_start_ = spare_cores();
  bool closing_ = false;

  static int spare_cores();
};

}  // namespace gpushim::commands
