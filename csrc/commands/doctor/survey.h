// Every GPU that this process may open, by NVML, the kernel module and the PCI bus. CUDA is not started.
#pragma once

#include "commands/doctor/check.h"
#include "explain/faults/gpu_health.h"

namespace gpushim::commands {

struct SurveyedGpu {
  int index = 0;  // as nvidia-smi counts, which is by the bus
  std::string uuid;
  std::string name;
  std::string address;
  rules::Health health;
  bool is_split = false;   // into MIG instances
  std::string left_alone;  // why it must not be given a context, such as "in use"; empty when it is idle
  std::optional<bool> is_in_use;
  bool has_registered = false;  // with an NVLink fabric, successfully or not
  bool awaits_fabric = false;
};

struct Survey {
  std::string without_nvml = "NVML could not be asked";  // why NVML listed no GPUs; empty when it did
  bool hung = false;
  std::vector<SurveyedGpu> gpus = {};  // those that answer, and have no trouble
  std::vector<Finding> findings = {};

  [[nodiscard]] bool has_nvml() const { return without_nvml.empty(); }
  // Whether a job is using that GPU, or with no `uuid` any. Nothing when NVML does not tell.
  [[nodiscard]] std::optional<bool> is_in_use(const std::string& uuid = "") const;
};

// Whether another job's use of a GPU could explain a failure with this code and these findings.
bool may_be_held(driver::Result code, const std::vector<Finding>& findings);

Survey survey_gpus(Context& context, double timeout);

Check check_health(const Survey& survey);

}  // namespace gpushim::commands
