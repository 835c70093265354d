// Asks NVML about the GPUs. That disturbs no job, but NVML may hang, crash or print, so it needs a process of its own.
#pragma once

#include <span>

#include "model/gpu_state.h"

namespace gpushim::sys {

// One state for each of `uuids`; a MIG instance stands for its GPU. With no `uuids`, one for each GPU that this
// process may open, in the order of the bus.
GpuStates read_gpu_states(std::span<const std::string> uuids = {});

}  // namespace gpushim::sys
