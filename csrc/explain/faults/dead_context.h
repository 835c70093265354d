// Is it the code or the GPU? The findings for a context that a fault has ended.
#pragma once

#include <span>

#include "explain/faults/gpu_health.h"
#include "model/facts.h"

namespace gpushim::rules {

// The GPU on which a context died, and what NVML says of it.
struct FaultedGpu {
  std::string label;
  std::optional<driver::Device> device;  // nothing when it could be one of several
  Health health;                         // with several, what is said of each
  std::vector<std::string> uuids = {};   // of the several
};

// Of several candidates it picks the only one with trouble, or with bad memory after an ECC error. `states` are the
// candidates', in their order.
FaultedGpu choose_faulted_gpu(std::span<const driver::Device> candidates, const sys::GpuStates& states,
                              bool after_ecc_error = false);

// `finding`, with the GPU and NVML's word on it.
Finding with_gpu(Finding finding, const FaultedGpu& gpu);

// `what` is what was seen; if it is empty, the gravest trouble is.
Finding hardware_fault_of(const FaultedGpu& gpu, const std::string& what);

// It becomes a hardware-fault unless the GPU is sound, or the code shows that a kernel did wrong.
Finding explain_dead_context(const Finding& plain, const DeadContext& dead, const sys::GpuStates& states);

// The users of PyTorch's, JAX's and NVIDIA's kernels cannot mend them, and seldom need to.
Finding with_advice_on_owner(Finding kernel_fault, const Frameworks& loaded);

}  // namespace gpushim::rules
