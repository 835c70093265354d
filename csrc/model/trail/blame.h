// Which launch ended the context, by the trail.
#pragma once

#include <optional>

#include "formats/trail/reader.h"
#include "model/driver_errors.h"
#include "model/findings/finding.h"

namespace gpushim::trail {

// A kernel-fault that names the launch, or lists those that it may have been. Nothing if no recorded work can have
// caused `error`. `messenger` is the thread that has learnt of the fault: a launch that it is in has queued nothing.
// Leave it out under CUDA_LAUNCH_BLOCKING=1, where a kernel runs before its launch returns.
std::optional<Finding> blame(const Snapshot& process, driver::Result error, std::optional<uint32_t> messenger);

}  // namespace gpushim::trail
