// How long each failing step of starting CUDA may be waited for. It reads no clock, and calls nothing.
//
// An episode lasts from a step's failure on one GPU to that step's next success there. All calls and threads that fail
// meanwhile share its deadline.
//
// A program that tries one GPU after another must not wait the whole limit for each, and yet each must get its retries.
// So like episodes on different GPUs divide one limit: the first leaves a tenth of it over, and each later one takes
// half of what remains. Those that overlap in time cost nothing more, and share a deadline. Episodes are
// alike if they are of the same stage, and their GPUs are both busy or both not.
#pragma once

#include <vector>

#include "preload/driver/events.h"

namespace gpushim::guards {

struct Step {
  driver::Stage stage;
  std::optional<int> device;
  bool operator==(const Step&) const = default;
};

struct Failure {
  Step step;
  bool busy;  // another process has the GPU or its memory, which says nothing of a later fault
  driver::Clock::time_point time;
};

struct Episode {
  Failure first;
  driver::Clock::time_point deadline;
  driver::Clock::duration charged;  // to the limit that it shares with like episodes
};

class Episodes {
 public:
  // The step's episode, which this failure starts if there is none.
  Episode join(const Failure& failure, driver::Clock::duration limit, bool several_gpus);
  void end(const Step& step);
  // Brings every deadline forward to `now`.
  void cut_short(driver::Clock::time_point now);

 private:
  std::vector<Episode> open_;
};

// The pause before try number `next_try`, without jitter: none before the second, then doubling. A short episode starts
// with shorter pauses, so that it still gets several tries.
driver::Clock::duration pause_before(int next_try, const Episode& episode);

}  // namespace gpushim::guards
