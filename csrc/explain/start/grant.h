// Whether a process has the GPUs that its scheduler gave it. The detail `gpus_missing` tells `gpushim report` that the
// node is to blame, so it is left out wherever the job could have hidden them itself.
#pragma once

#include <optional>

#include "explain/start/failure.h"
#include "model/findings/finding.h"
#include "model/gpus.h"

namespace gpushim::rules {

// For a process that sees none: how many it was given, if that cause lies in the node. Otherwise 0.
int gpus_lost_to(const Diagnosis& diagnosis, const sys::Machine& machine);

// For one in which CUDA has started, and shows `seen` GPUs.
std::optional<Finding> check_granted_gpus(int seen);

}  // namespace gpushim::rules
