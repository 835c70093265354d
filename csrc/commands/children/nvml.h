// Asks NVML in a child, since it hangs when the driver does.
#pragma once

#include <span>

#include "commands/children/child.h"
#include "model/gpu_state.h"

namespace gpushim::commands {

// The child, which gives sys::read_gpu_states(uuids).
Outcome run_nvml(Context& context, const Paths& uuids, double timeout);
// Its answer, or why it gave none.
sys::GpuStates gpu_states_in(const Outcome& child);

// The child's side.
void answer_for_nvml(std::span<const std::string> uuids);

}  // namespace gpushim::commands
