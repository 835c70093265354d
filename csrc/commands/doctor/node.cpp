// `gpushim doctor --node`. NVML is asked first, since that disturbs no job. Then CUDA is started once without a
// context, while each idle GPU gets the kernel test in a child that sees no other GPU.

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <map>
#include <thread>

#include "base/text.h"
#include "commands/doctor/doctor.h"
#include "commands/doctor/survey.h"
#include "machine/pci.h"
#include "machine/services.h"
#include "model/findings/status.h"
#include "model/gpus.h"
#include "model/launcher.h"

namespace gpushim::commands {
namespace {

// How long after boot the GPUs may take to register with an NVLink fabric. Slurm checks a node as soon as slurmd is up.
constexpr int fabric_start_seconds = 600;

// How many of the node's GPUs a device cgroup or a container keeps from this process.
size_t withheld_gpus() {
  const auto refused = std::ranges::count(sys::read_machine().refused_gpus, EPERM, &sys::RefusedNode::error);
  const auto unreachable = std::ranges::count(sys::gpus_of_module(), false, &sys::ModuleGpu::is_reachable);
  return sys::in_container() ? std::max(refused, unreachable) : refused;
}

Check hindered_by_withholding(size_t withheld) {
  const std::string why = cat("a device cgroup or a container withholds ", withheld, " of the node's GPUs");
  return skipped(why, {not_checked(why, "run doctor outside any job or container, as slurmd runs a health check")});
}

// Whether this process has GPUs to check, as far as can be told without the driver.
bool shows_gpus() {
  const auto lacks_module = [](const std::string& driver) { return driver.empty() || driver == "nouveau"; };
  return sys::read_machine().usable_gpus > 0 ||
         (!sys::in_container() && std::ranges::any_of(sys::drivers_of_cards(), lacks_module));
}

// The GPUs that are not in MIG mode. CUDA must see only these: one visible MIG instance hides all whole GPUs, and a GPU
// in MIG mode without instances makes it find no GPU at all.
Paths whole_gpus(const Survey& survey) {
  Paths uuids;
  for (const SurveyedGpu& gpu : survey.gpus) {
    if (!gpu.is_split && !gpu.uuid.empty()) uuids.push_back(gpu.uuid);
  }
  return uuids;
}

// The kernel module never takes a card that was already dead when it loaded, so no other check sees such a card.
std::vector<Finding> dead_cards() {
  std::vector<Finding> findings;
  for (const sys::Card& card : sys::cards_on_bus()) {
    if (!card.driver.empty() || !sys::is_gone_from_bus(card.address)) continue;
    findings.push_back(rules::hardware_fault("GPU " + card.address, "", "it has fallen off the bus", {}));
    findings.back().details.push_back({"pci_address", card.address});
  }
  return findings;
}

Check check_count(size_t found, int expected) {
  Check check{cat(found, " of ", expected, " expected GPUs are usable")};
  if (found >= static_cast<size_t>(expected)) return check;
  if (const size_t withheld = withheld_gpus(); found + withheld >= static_cast<size_t>(expected))
    return hindered_by_withholding(withheld);
  check.findings.push_back(
      {"missing-gpu",
       Severity::error,
       "only " + check.summary,
       "have an administrator compare `lspci -d 10de:` with `nvidia-smi -L`, and check `dmesg` for NVRM messages",
       {{"gpus", found}, {"expected_gpus", expected}}});
  return check;
}

class NodeCheck {
 public:
  NodeCheck(Context& context, double timeout) : context_(context), timeout_(timeout) {}

  void run(std::optional<int> expected_gpus) {
    add("health", attempt("health", [&] { return check_health(survey_ = survey_gpus(context_, timeout_)); }));
    for (Finding& finding : dead_cards()) health().findings.push_back(std::move(finding));

    // One thread for each GPU, whatever the number of cores, since they only wait for a child.
    std::vector<std::future<Check>> tests;
    for (const SurveyedGpu& gpu : survey_.gpus) {
      tests.push_back(std::async(std::launch::async | std::launch::deferred, [this, &gpu] { return test(gpu); }));
    }
    const bool started = start_cuda_once();
    for (size_t i = 0; i < tests.size(); ++i) add_test(survey_.gpus[i], tests[i].get(), started);

    if (survey_.gpus.empty() && survey_.findings.empty() && (!probe_.devices.empty() || shows_gpus())) {
      health().findings.push_back(
          not_checked("the GPUs were not checked, as " + health().summary,
                      "see whether `nvidia-smi` works; a container needs `utility` in NVIDIA_DRIVER_CAPABILITIES"));
    }
    const size_t usable = survey_.gpus.empty() ? probe_.devices.size() : survey_.gpus.size();
    if (expected_gpus) {
      add("GPU count",
          is_count_known() ? check_count(usable, *expected_gpus) : skipped("the GPUs could not be counted"));
    } else if (const size_t withheld = usable == 0 ? withheld_gpus() : 0; withheld != 0) {
      add("GPU count", hindered_by_withholding(withheld));
    }
    result_.overview = overview(usable);
  }

  // CUDA may also wait for the fabric, for longer than the time-out.
  [[nodiscard]] bool awaits_fabric(const Finding& finding) const {
    const int64_t code = field(finding.details, "error").number();
    const bool is_wait = probe_.timed_out && finding.code == "gpu-test-failed" &&
                         std::ranges::any_of(survey_.gpus, &SurveyedGpu::awaits_fabric);
    return finding.severity == Severity::error && (code == 802 || code == 919 || is_wait);
  }

  [[nodiscard]] bool only_awaits_fabric() const {
    const std::vector<Finding> findings = findings_of(result_.checks);
    const auto waiting = std::ranges::count_if(findings, [&](const Finding& each) { return awaits_fabric(each); });
    return waiting != 0 && waiting == std::ranges::count(findings, Severity::error, &Finding::severity);
  }

  // Soon after boot, the wait is no fault. A GPU that has registered, or that runs a job, is past that wait.
  void excuse_starting_fabric() {
    const auto is_past_start = [](const SurveyedGpu& gpu) { return gpu.has_registered || gpu.is_in_use == true; };
    if (sys::seconds_since_boot().value_or(0) >= fabric_start_seconds) return;
    if (!survey_.gpus.empty() && std::ranges::all_of(survey_.gpus, is_past_start)) return;
    for (Check& check : result_.checks) {
      for (Finding& finding : check.findings) {
        if (!awaits_fabric(finding)) continue;
        finding =
            not_checked("the NVLink fabric is still starting after boot: " + finding.summary,
                        cat("check again later; ", fabric_start_seconds / 60, " minutes after boot this is a fault"),
                        finding.details);
      }
    }
  }

  [[nodiscard]] const NodeChecks& result() const { return result_; }

 private:
  Check& health() { return result_.checks.front(); }

  void add(std::string name, Check check) {
    for (Finding& finding : check.findings) {
      // These limits apply to doctor's own process, so they say nothing about the node.
      if (const std::string cause = finding.detail("cause"); cause == "address-limit" || cause == "seccomp") {
        finding = not_checked(finding.summary, finding.help, finding.details);
      }
    }
    check.name = std::move(name);
    result_.checks.push_back(std::move(check));
  }

  [[nodiscard]] Check test(const SurveyedGpu& gpu) const {
    if (!gpu.left_alone.empty()) return skipped("not tested, as it is " + gpu.left_alone);
    return attempt(cat("GPU ", gpu.index), [&] {
      return check_gpu(context_, {gpu.index, 0, gpu.uuid, gpu.name}, timeout_, GpuChoice::by_uuid);
    });
  }

  // Returns false if that failed.
  bool start_cuda_once() {
    const Paths uuids = whole_gpus(survey_);
    if (survey_.hung || (survey_.has_nvml() && survey_.gpus.empty() && !survey_.findings.empty())) {
      add("driver", skipped("not started, as there is no sound GPU to start it on"));
      return true;
    }
    Check driver = attempt("driver", [&] {
      probe_ = probe_machine(context_, timeout_,
                             uuids.empty() ? Variables() : Variables{{"CUDA_VISIBLE_DEVICES", join(uuids, ",")}});
      return check_driver(probe_);
    });
    if (uuids.empty() && !survey_.gpus.empty() && driver::may_come_from_gpu(probe_.code)) {
      add("driver", skipped("CUDA found no GPU to start on, as is normal in MIG mode without an instance"));
      return true;
    }
    cuda_has_counted_ = judged_all(driver.findings) && (probe_.failure.empty() || probe_.code == driver::no_device);
    // Even starting CUDA takes some of a GPU's memory, which another job may have used up.
    if (may_be_held(probe_.code, driver.findings) && survey_.is_in_use() != false) {
      adjust_severity(driver.findings, Situation::gpu_may_be_held);
      if (!survey_.is_in_use().has_value()) driver.findings.push_back(perhaps_held(probe_));
    }
    Check devices = check_devices(probe_);
    if (!uuids.empty()) adjust_severity(devices.findings, Situation::nvml_sees_gpus);
    const bool started = !has_error(driver.findings) && !has_error(devices.findings) && probe_.failure.empty();
    add("driver", std::move(driver));
    add("devices", std::move(devices));
    return started;
  }

  void add_test(const SurveyedGpu& gpu, Check check, bool started) {
    std::string state = check.found_gpu_in_use ? "in use" : gpu.left_alone;
    if (state.empty() && has_error(check.findings) && !started) {
      check = skipped("not tested, as CUDA did not start",
                      {not_checked(cat("GPU ", gpu.index, " was not tested, as CUDA did not start"),
                                   "run doctor again once CUDA starts")});
      // An error from the driver check already explains this.
      if (has_error(findings_of(result_.checks))) check.findings.clear();
    }
    ++states_[!state.empty() ? state : check.ran ? "tested" : "not tested"];
    add(cat("GPU ", gpu.index), std::move(check));
  }

  // Without NVML it is CUDA's count, in which one MIG instance hides all the other GPUs.
  [[nodiscard]] bool is_count_known() const {
    const auto is_instance = [](const driver::Device& device) { return contains(device.name, " MIG "); };
    return survey_.has_nvml() || (cuda_has_counted_ && std::ranges::none_of(probe_.devices, is_instance));
  }

  [[nodiscard]] std::string overview(size_t usable) const {
    if (usable == 0) return "no GPU";
    Paths parts;
    for (const auto& [state, count] : states_)
      parts.insert(state == "tested" ? parts.begin() : parts.end(), cat(count, ' ', state));
    return cat(usable, usable == 1 ? " GPU: " : " GPUs: ", parts.empty() ? "not tested without NVML" : join(parts));
  }

  Context& context_;
  double timeout_;
  Survey survey_;
  Probe probe_;
  bool cuda_has_counted_ = false;
  std::map<std::string, int> states_;  // how many GPUs are in each
  NodeChecks result_;
};

}  // namespace

NodeChecks check_node(Context& context, double timeout, std::optional<int> expected_gpus) {
  unsetenv("CUDA_VISIBLE_DEVICES");
  // Bypass MPS: as its client, the test would wait for other users' jobs to end, and then replace their server.
  setenv("CUDA_MPS_PIPE_DIRECTORY", "/dev/null/no-mps", 1);
  // Find the core now, before there are threads. If that fails, so will the checks that need it.
  attempt("core", [&] { return Check{context.preloadable_core()}; });
  // Each round repeats every check, since jobs start as soon as the fabric is up.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    NodeCheck round(context, timeout);
    round.run(expected_gpus);
    if (!round.only_awaits_fabric()) return round.result();
    if (std::chrono::steady_clock::now() < deadline) continue;
    round.excuse_starting_fabric();
    return round.result();
  }
}

}  // namespace gpushim::commands
