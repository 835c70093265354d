// The checks of `gpushim doctor`.
#pragma once

#include "commands/doctor/check.h"

namespace gpushim::commands {

// Passes on each check as it ends, so that the user can see which one is slow.
void run_checks(Context& context, double timeout, const std::function<void(Check)>& done);

struct NodeChecks {
  std::vector<Check> checks;  // the likeliest root of a fault first
  std::string overview;       // "8 GPUs: 6 tested, 2 in use"
};
// For --node: the machine's checks alone, safe to run beside other people's jobs. It changes this process's
// environment, so that the children see the machine and not the caller's job.
NodeChecks check_node(Context& context, double timeout, std::optional<int> expected_gpus);

Check check_driver(const Probe& machine);
// For a start that failed in a way that other jobs' use of the GPUs may explain.
Finding perhaps_held(const Probe& machine);
Check check_devices(const Probe& machine);
// Which CUDA libraries a process of this environment would get, and whether they fit each other.
Check check_libraries(Context& context, const Probe& machine, double timeout);

// With by_uuid the test sees no other GPU, and the index is only for messages.
enum class GpuChoice { by_index, by_uuid };
// Runs a kernel on one GPU, and compares its results with the CPU's. A GPU that another job holds is skipped.
Check check_gpu(Context& context, const driver::Device& device, double timeout, GpuChoice choice);

}  // namespace gpushim::commands
