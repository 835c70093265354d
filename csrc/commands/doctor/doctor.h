// The checks of `gpushim doctor`.
#pragma once

#include "commands/doctor/check.h"

namespace gpushim::commands {

// Passes on each check as it ends, so that a wait shows where it is.
void run_checks(Context& context, double timeout, const std::function<void(const std::string& name, Check)>& done);

Check check_driver(const Probe& machine);
// For a start that failed in a way that other jobs' use of the GPUs may explain.
Finding perhaps_held(const Probe& machine);
Check check_devices(const Probe& machine);
// Which CUDA libraries a process of this environment would get, and whether they fit each other.
Check check_libraries(Context& context, const Probe& machine, double timeout);

inline constexpr std::string_view not_tested_in_use = "not tested, as it is in use";
// By its UUID, the test sees no other GPU, and the index is only for messages.
enum class GpuChoice { by_index, by_uuid };
// Runs a kernel on one GPU, and compares its results with the CPU's. A GPU that another job holds is skipped.
Check check_gpu(Context& context, const driver::Device& device, double timeout, GpuChoice choice);

}  // namespace gpushim::commands
