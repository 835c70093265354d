// Is it the code or the GPU? The findings for a context that a fault has ended.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "explain/faults/gpu_health.h"
#include "model/findings/finding.h"
#include "preload/driver/devices.h"

namespace gpushim::guards {

// The GPU on which a context died, and what NVML says of it.
struct FaultedGpu {
  std::string label;
  std::optional<driver::Device> device;  // nothing when it could be one of several
  rules::Health health;                  // with several, what is said of each
  std::vector<std::string> uuids = {};   // of the several
};

// The GPUs on which this process has contexts.
std::vector<driver::Device> devices_in_use();
// Of several, it picks the only one with trouble, or with bad memory after an ECC error. It does not call the driver,
// and waits two seconds at most for NVML.
FaultedGpu examine_gpus(const std::vector<driver::Device>& candidates, bool after_ecc_error = false);

// `finding`, with the GPU and NVML's word on it.
Finding with_gpu(Finding finding, const FaultedGpu& gpu);
Finding hardware_fault_of(const FaultedGpu& gpu, const std::string& what);
// How to find the kernel in another run.
inline constexpr const char* how_to_find_kernel =
    "run again with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer, to find the kernel";

}  // namespace gpushim::guards
