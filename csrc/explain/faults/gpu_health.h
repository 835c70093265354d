// Is it the GPU? What NVML's facts say against the hardware.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "machine/gpu_state.h"
#include "model/findings/finding.h"

namespace gpushim::rules {

// The phrases follow a GPU's name and a colon: "it needs a reset".
struct Health {
  bool asked = false;                      // false when NVML could not say
  std::vector<std::string> troubles = {};  // each accuses the hardware, the gravest first
  std::vector<std::string> cautions = {};  // worth an administrator's look, but they explain no failure
  bool is_unreachable = false;             // NVML's own questions fail
  bool has_bad_memory = false;
  bool is_held = false;         // in exclusive mode, and in use
  std::string unanswered = {};  // the questions that failed, so that trouble may have been missed
};

Health health_of(const sys::GpuState& state);
// Empty when NVML could not say.
std::string health_text(const Health& health);

// How long a job that has failed waits for NVML.
inline constexpr std::chrono::seconds nvml_patience(2);
// This and all_gpu_health() load NVML.
Health gpu_health(const std::string& uuid);

struct GpuHealth {
  std::string name;  // its UUID, or else its PCI address, or else empty
  Health health;
  bool is_selected = true;  // false when CUDA_VISIBLE_DEVICES is known to hide it
};
// Each GPU that this process may open. `selection` is the value of CUDA_VISIBLE_DEVICES.
std::vector<GpuHealth> all_gpu_health(const std::optional<std::string>& selection = {});

// `gpu` is a label, such as "GPU 0 (NVIDIA H100)". `what` is what was seen; if it is empty, the gravest trouble is. A
// `uuid` that is none, such as a PCI address, is left out.
Finding hardware_fault(const std::string& gpu, const std::string& uuid, const std::string& what, const Health& health);

}  // namespace gpushim::rules
