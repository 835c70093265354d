#pragma once

#include "model/facts.h"
#include "model/gpu_state.h"

namespace gpushim::rules {

// Adds who holds the GPUs' memory, largest first: "python (pid 812) 61440 MiB". Where that cannot be told, it says why.
// `states` are those of the full GPUs, in their order. The help gains what suits the job's framework.
Finding with_memory_holders(Finding plain, const FullGpus& full, const sys::GpuStates& states, pid_t job);

}  // namespace gpushim::rules
