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

// For work that lasts as long as the process. Returns whether it has started.
bool run_in_background(std::function<void()> work);

}  // namespace gpushim
