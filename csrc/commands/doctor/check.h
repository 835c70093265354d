// The result of one of doctor's checks.
#pragma once

#include <span>

#include "commands/children/probe.h"

namespace gpushim::commands {

struct Check {
  enum class Status : uint8_t { error, warning, ok, skipped };

  std::string summary;
  std::vector<Finding> findings = {};
  bool ran = true;
  bool found_gpu_in_use = false;  // and so did not test it
  std::string name = {};

  [[nodiscard]] Status status() const;
};

std::vector<Finding> findings_of(const std::vector<Check>& checks);

// For a check that does not apply, or whose `findings` say what stopped it.
inline Check skipped(std::string reason, std::vector<Finding> findings = {}) {
  return {std::move(reason), std::move(findings), false};
}

// What `work` returns, with that name. If it throws, the check is skipped, so that the others still run.
Check attempt(std::string_view name, const std::function<Check()>& work);

// What doctor knows that the code which made a finding did not.
enum class Situation : uint8_t {
  gpu_is_wanted,    // a job may only be probing for a GPU, but whoever runs doctor wants one
  nvml_sees_gpus,   // so nobody is hiding them from CUDA on purpose
  gpu_may_be_held,  // another job's use of it would explain the failure
  gpu_is_hidden,    // by CUDA_VISIBLE_DEVICES, so it cannot fail this job
  only_for_builds,  // most jobs compile nothing, so it cannot fail a machine
};
// The one place where doctor changes a finding's severity, besides --ignore.
void adjust_severity(std::span<Finding> findings, Situation situation);

}  // namespace gpushim::commands
