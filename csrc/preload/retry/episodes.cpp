#include "preload/retry/episodes.h"

#include <algorithm>

namespace gpushim::guards {
namespace {

using namespace std::chrono_literals;
using Duration = driver::Clock::duration;

constexpr Duration first_pause = 20ms;
constexpr Duration longest_pause = 400ms;
// A GPU that was given up on this long ago is no part of the same search.
constexpr Duration search_ends_after = 1min;

}  // namespace

Episode Episodes::join(const Failure& failure, Duration limit, bool several_gpus) {
  Duration spent = 0s;
  std::optional<driver::Clock::time_point> shared_deadline;
  for (const Episode& other : open_) {
    if (other.first.step == failure.step) return other;
    const bool alike = other.first.step.stage == failure.step.stage && other.first.busy == failure.busy;
    if (!alike || other.deadline + search_ends_after < failure.time) continue;
    spent += other.charged;
    if (other.deadline > failure.time) shared_deadline = other.deadline;
  }
  if (shared_deadline) return open_.emplace_back(Episode{failure, *shared_deadline, 0s});
  const Duration share = spent > 0s     ? std::max<Duration>(limit - spent, 0s) / 2
                         : several_gpus ? limit - limit / 10
                                        : limit;
  return open_.emplace_back(Episode{failure, failure.time + share, share});
}

void Episodes::end(const Step& step) {
  std::erase_if(open_, [&](const Episode& episode) { return episode.first.step == step; });
}

void Episodes::cut_short(driver::Clock::time_point now) {
  for (Episode& episode : open_) episode.deadline = std::min(episode.deadline, now);
}

Duration pause_before(int next_try, const Episode& episode) {
  if (next_try <= 2) return 0s;
  const Duration first = std::clamp<Duration>((episode.deadline - episode.first.time) / 16, 100us, first_pause);
  return std::min(first * (1 << std::min(next_try - 3, 16)), longest_pause);
}

}  // namespace gpushim::guards
