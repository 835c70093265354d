// Is it the GPU? What NVML's facts say against the hardware.
#pragma once

#include <string>
#include <vector>

#include "model/findings/finding.h"
#include "model/gpu_state.h"

namespace gpushim::rules {

// The phrases follow a GPU's name and a colon: "it needs a reset".
struct Health {
  bool asked = false;                      // false when NVML could not say
  std::vector<std::string> troubles = {};  // each accuses the hardware, the gravest first
  std::vector<std::string> cautions = {};  // worth an administrator's look, but they explain no failure
  bool is_unreachable = false;             // NVML's own questions fail
  bool has_bad_memory = false;
  bool is_held = false;         // in exclusive mode, and in use
  std::string unanswered = {};  // why trouble may have been missed: "NVML failed at …"
};

Health health_of(const sys::GpuState& state);
// Of the GPU at `index` in `states`. Where NVML did not say, `unanswered` has the reason.
Health health_at(const sys::GpuStates& states, size_t index);
// Empty when there is nothing to say.
std::string health_text(const Health& health);

// `gpu` is a label, such as "GPU 0 (NVIDIA H100)". `what` is what was seen; if it is empty, the gravest trouble is. A
// `uuid` that is none, such as a PCI address, is left out.
Finding hardware_fault(const std::string& gpu, const std::string& uuid, const std::string& what, const Health& health);

}  // namespace gpushim::rules
