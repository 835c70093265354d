// Gathers the evidence that some facts call for, from machine/ and packages/, and gives it to the rules in explain/.
// It serves jobs, through server.h, and the commands.
#pragma once

#include <unistd.h>

#include <span>

#include "commands/context.h"
#include "explain/faults/dead_context.h"
#include "model/facts.h"
#include "model/host_state.h"
#include "packages/real_disk.h"

namespace gpushim::commands {

class Explainer {
 public:
  // `job` is the process that the facts are about.
  explicit Explainer(Context& context, pid_t job = getpid(), bool nvml_is_stuck = false)
      : context_(context), job_(job), nvml_is_stuck_(nvml_is_stuck) {}

  // `plain` with its cause, package and help. For facts that only raise a suspicion, the findings that confirm it.
  std::vector<Finding> answer(const std::optional<Finding>& plain, const AnyFacts& facts);
  Finding explained(const Finding& plain, const AnyFacts& facts) { return answer(plain, facts).at(0); }

  [[nodiscard]] bool nvml_is_stuck() const { return nvml_is_stuck_; }

 private:
  HostState read_host(const FailedStart& failure);
  sys::GpuStates ask_nvml(const Paths& uuids);
  sys::GpuStates states_of(std::span<const driver::Device> devices);
  Finding with_package(Finding finding, const std::string& file);

  Context& context_;
  pid_t job_;
  bool nvml_is_stuck_;
  sys::RealDisk disk_;
};

}  // namespace gpushim::commands
