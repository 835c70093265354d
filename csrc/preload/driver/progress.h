// Follows the host as it starts CUDA and takes GPUs into use, and catches up on what it did before gpushim arrived.
// These call the driver.
#pragma once

#include "preload/driver/events.h"

namespace gpushim::driver {

// The host has tried a step of starting CUDA, such as cuInit. This comes before any retry.
void note_step(Result result);
// The step has succeeded.
void note_started(const Call& call);
// Finds out what the host has done through pointers that are not hooked.
void catch_up();

}  // namespace gpushim::driver
