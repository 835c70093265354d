#include "commands/doctor/survey.h"

#include <algorithm>

#include "base/text.h"
#include "commands/children/nvml.h"
#include "commands/children/probe.h"
#include "machine/pci.h"
#include "model/gpus.h"

namespace gpushim::commands {
namespace {

std::string_view reason_to_leave_alone(const sys::GpuState& state) {
  if (state.is_split) return "in MIG mode";
  if (state.is_in_use()) return "in use";
  // Even when it is idle: a job that started during the test would be refused.
  if (state.is_exclusive) return "in exclusive mode";
  if (state.uuid.empty()) return "without a UUID";
  return state.is_use_known ? "" : "perhaps in use";
}

SurveyedGpu surveyed_gpu(const sys::GpuState& state, int index) {
  return {index,
          state.uuid,
          state.name,
          state.address,
          rules::health_of(state),
          state.is_split,
          std::string(reason_to_leave_alone(state)),
          state.is_in_use() || state.is_use_known ? std::optional(state.is_in_use()) : std::nullopt,
          state.fabric.has_value(),
          state.awaits_fabric};
}

// The address stays the same when a GPU is lost, and the number does not.
std::string label_by_address(const std::string& address, const std::string& name) {
  return cat(address.empty() ? "a GPU" : "GPU " + address, name.empty() ? "" : cat(" (", name, ')'));
}

Finding about_address(Finding finding, const std::string& address) {
  finding.details.push_back({"pci_address", unless_empty(address)});
  return finding;
}

Finding silent_gpu(const std::string& address, const std::string& name, const std::string& uuid) {
  return about_address(
      {"missing-gpu",
       Severity::error,
       cat(label_by_address(address, name), " is in this machine, but the driver cannot use it"),
       "have an administrator check `dmesg` for NVRM messages, and restart the machine",
       {{"evidence", "the kernel module has it, and NVML gets no answer from it"}, {"gpu_uuid", unless_empty(uuid)}}},
      address);
}

void judge_gpu(Survey& survey, SurveyedGpu gpu) {
  const std::string label = label_by_address(gpu.address, gpu.name);
  if (!gpu.health.asked) return survey.findings.push_back(silent_gpu(gpu.address, gpu.name, gpu.uuid));
  Finding finding = about_address(rules::hardware_fault(label, gpu.uuid, "", gpu.health), gpu.address);
  if (!gpu.health.troubles.empty()) return survey.findings.push_back(std::move(finding));
  if (!gpu.health.cautions.empty()) {
    finding.severity = Severity::warning;
    finding.summary = cat(label, " can take jobs, but NVML says: ", gpu.health.cautions[0]);
    finding.help = "have an administrator check `nvidia-smi -q`, and reset or repair it when it is next idle";
    survey.findings.push_back(std::move(finding));
  }
  if (!gpu.health.unanswered.empty()) {
    survey.findings.push_back(
        about_address(not_checked(cat(label, " was not fully checked, as ", gpu.health.unanswered),
                                  "have an administrator check `nvidia-smi -q`, and `dmesg` for NVRM messages",
                                  {{"gpu_uuid", unless_empty(gpu.uuid)}}),
                      gpu.address));
  }
  survey.gpus.push_back(std::move(gpu));
}

// NVML leaves out a GPU that failed to start, and may leave out one that has fallen off the bus.
void add_unlisted_gpus(Survey& survey, const std::vector<SurveyedGpu>& listed) {
  const bool all_are_named = std::ranges::none_of(listed, &std::string::empty, &SurveyedGpu::address);
  for (const sys::ModuleGpu& gpu : sys::gpus_of_module()) {
    const auto is_this = [&](const SurveyedGpu& other) {
      return other.address == gpu.address || (!gpu.uuid.empty() && other.uuid == gpu.uuid);
    };
    if (!gpu.is_reachable || !all_are_named || std::ranges::any_of(listed, is_this)) continue;
    if (sys::is_gone_from_bus(gpu.address)) {
      const std::string label = label_by_address(gpu.address, gpu.name);
      survey.findings.push_back(
          about_address(rules::hardware_fault(label, gpu.uuid, "it has fallen off the bus", {}), gpu.address));
    } else if (survey.has_nvml()) {
      survey.findings.push_back(silent_gpu(gpu.address, gpu.name, gpu.uuid));
    }
  }
}

}  // namespace

Survey survey_gpus(Context& context, double timeout) {
  const Outcome child = run_nvml(context, {}, timeout);
  const sys::GpuStates states = gpu_states_in(child);
  Survey survey{states.failure, !child.status};
  std::vector<SurveyedGpu> listed;
  for (const sys::GpuState& state : states.gpus) listed.push_back(surveyed_gpu(state, static_cast<int>(listed.size())));
  for (const SurveyedGpu& gpu : listed) judge_gpu(survey, gpu);
  add_unlisted_gpus(survey, listed);
  if (child.status != 0) survey.findings.push_back(child_failed("asks NVML about the GPUs", child));
  return survey;
}

std::optional<bool> Survey::is_in_use(const std::string& uuid) const {
  std::vector<std::optional<bool>> uses;
  for (const SurveyedGpu& gpu : gpus) {
    if (uuid.empty() || gpu.uuid == uuid) uses.push_back(gpu.is_in_use);
  }
  if (std::ranges::count(uses, std::optional(true)) != 0) return true;
  const bool all_are_idle = !uses.empty() && std::ranges::count(uses, std::optional(false)) == std::ssize(uses);
  return all_are_idle ? std::optional(false) : std::nullopt;
}

bool may_be_held(driver::Result code, const std::vector<Finding>& findings) {
  return driver::means_busy(code) && std::ranges::all_of(findings, [](const Finding& finding) {
           const std::string cause = finding.detail("cause");
           return cause.empty() || cause == "memory-full" || cause == "exclusive-mode";
         });
}

Check check_health(const Survey& survey) {
  if (!survey.has_nvml()) return skipped(survey.without_nvml, survey.findings);
  if (survey.gpus.empty() && survey.findings.empty()) return skipped("NVML sees no GPU");
  const auto unfit = std::ranges::count(survey.findings, Severity::error, &Finding::severity);
  const auto gpus = [](size_t count) { return cat(count, count == 1 ? " GPU" : " GPUs"); };
  const std::string all = gpus(survey.gpus.size() + unfit);
  if (unfit != 0) return {cat("by NVML, ", unfit, " of ", all, " cannot take jobs"), survey.findings};
  return {
      judged_all(survey.findings) ? cat("by NVML, ", all, " can take jobs") : "NVML failed to answer some questions",
      survey.findings};
}

}  // namespace gpushim::commands
