// Work that may never end, such as loading a library while another thread holds the loader's lock, or questioning a
// sick GPU. It runs on a thread of its own, so it is only for a job that has already failed, or that keeps a log.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

namespace gpushim {

// Returns whether `is_done` came true in time.
bool wait_until(std::chrono::milliseconds limit, const std::function<bool()>& is_done);

enum class Completion { not_started, late, finished };

// If the time runs out the work goes on, so it must own all that it uses.
Completion run_within(std::chrono::seconds limit, std::function<void()> work);

// What `make` returns, or nothing if it fails or is late.
template <class Make>
auto within(std::chrono::seconds limit, Make make) {
  using Answer = std::optional<decltype(make())>;
  const auto answer = std::make_shared<Answer>();
  const Completion completion = run_within(limit, [answer, make] { *answer = make(); });
  return completion == Completion::finished ? std::move(*answer) : Answer();
}

}  // namespace gpushim
