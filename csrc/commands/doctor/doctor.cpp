#include "commands/doctor/doctor.h"

#include <algorithm>

#include "base/environment.h"
#include "base/environment_copy.h"
#include "base/json.h"
#include "base/pattern.h"
#include "base/text.h"
#include "commands/doctor/survey.h"
#include "commands/explainer/explainer.h"
#include "commands/load/libraries.h"
#include "commands/scan/scan.h"
#include "commands/selftest/staging.h"
#include "model/gpus.h"
#include "model/options/options.h"
#include "packages/library_file.h"

namespace gpushim::commands {
namespace {

std::vector<Finding> probed_findings(const Probe& machine, bool about_devices) {
  std::vector<Finding> findings = machine.findings;
  std::erase_if(findings,
                [&](const Finding& finding) { return (finding.code == "no-visible-device") != about_devices; });
  adjust_severity(findings, Situation::gpu_is_wanted);
  return findings;
}

// "2 x A, 1 x B", the commonest first.
std::string tally(const Paths& things, std::string_view joint) {
  std::vector<std::pair<ptrdiff_t, std::string>> counts;
  for (const std::string& thing : things) {
    const auto known = std::ranges::find(counts, thing, &std::pair<ptrdiff_t, std::string>::second);
    --(known != counts.end() ? *known : counts.emplace_back(0, thing)).first;
  }
  std::ranges::sort(counts);
  Paths parts;
  for (const auto& [count, thing] : counts) parts.push_back(cat(-count, joint, thing));
  return join(parts);
}

Probe probe_for_torch(Context& context, double timeout) {
  Probe machine = probe_machine(context, timeout);
  const auto needed = image::Version::parse(context.python() != nullptr ? context.python()->torch_cuda : "");
  // A stub or mismatched libcuda must be replaced anyway, so its version does not matter.
  const auto must_be_replaced = [](const Finding& finding) {
    return finding.code == "driver-mismatch" || finding.code == "stub-driver";
  };
  if (!machine.cuda || !needed || std::ranges::any_of(machine.findings, must_be_replaced)) return machine;
  if (machine.cuda->major < needed->major) {
    machine.findings.push_back(
        Explainer(context).explained(driver_too_old(*machine.cuda, needed->major, ""),
                                     old_driver(*machine.cuda, needed->major, machine.driver_file)));
  }
  return machine;
}

// Even starting CUDA takes some of a GPU's memory, which another job may have used up.
Check check_jobs_driver(Context& context, const Probe& machine, double timeout) {
  Check check = check_driver(machine);
  if (!may_be_held(machine.code, check.findings) || survey_gpus(context, timeout).is_in_use() == false) return check;
  return skipped(check.summary + "; other jobs may hold the GPUs", {perhaps_held(machine)});
}

Check check_visible_health(Context& context, const Probe& machine, double timeout) {
  if (machine.timed_out) return skipped("NVML would hang as CUDA did");
  Check check = check_health(survey_gpus(context, timeout));
  if (!variable("CUDA_VISIBLE_DEVICES")) return check;
  for (Finding& finding : check.findings) {
    const bool is_seen = std::ranges::count(machine.devices, finding.detail("gpu_uuid"), &driver::Device::uuid) != 0;
    const bool is_about_nvml =
        finding.code == "gpu-test-failed" || (finding.code == "not-checked" && finding.detail("gpu_uuid").empty());
    if (!is_seen && !is_about_nvml) adjust_severity({&finding, 1}, Situation::gpu_is_hidden);
  }
  return check;
}

Check check_kernel_images(Context& context, const Probe& machine) {
  if (machine.devices.empty())
    return skipped("there is no GPU to judge them against; `gpushim scan --gpu NAME` needs none");
  if (context.python() == nullptr)
    return skipped("there is no Python environment; `gpushim scan PATH` judges other files");
  // NVIDIA's libraries choose among their own kernels, and stock PyTorch has such gaps on the newest GPUs.
  ScanRequest request{.excuses_nvidias_gaps = true};
  if (machine.cuda) request.driver = {machine.cuda};
  for (const driver::Device& device : machine.devices) request.add_gpu({device.arch});
  ScanResult result = scan_files(context, request);
  Paths verdicts;
  for (const ScannedFile& file : result.files) {
    for (size_t column = 0; column < file.verdicts.size(); ++column) {
      verdicts.push_back(cat(name_of(file.verdicts[column]), " on ", request.columns[column].key));
    }
  }
  for (const Finding& said : machine.findings) {
    std::erase_if(result.findings, [&](const Finding& finding) { return finding.code == said.code; });
  }
  if (!result.judged_all) {
    result.findings.push_back(not_checked("some GPU code could not be judged", "`gpushim scan` says which, and why"));
  }
  return {verdicts.empty() ? "no file has GPU code" : tally(verdicts, " "), result.findings};
}

Check check_preloads(Context& context, const Options& options) {
  std::string listed(environment("LD_PRELOAD"));
  const std::string system_wide = sys::read_file("/etc/ld.so.preload");
  for (const std::string_view line : split(system_wide, "\n")) listed += cat(' ', line.substr(0, line.find('#')));
  const auto entries = split(listed, " :\t");
  if (entries.empty()) return {"none"};
  const Trace resolved = whole_trace(context, context.command());
  Check check{join(entries)};
  const Pattern refusal("object '(.+)' from ([^ ]+) cannot be preloaded [(](.+)[)]");
  for (const std::string_view line : split(resolved.complaints, "\n")) {
    const auto found = refusal.find(line);
    if (!found) continue;
    check.findings.push_back({"missing-library",
                              Severity::warning,
                              cat("the preload ", (*found)[1], " is left out of every process"),
                              cat("correct it, or remove it from ", (*found)[2]),
                              {{"file", (*found)[1]}, {"evidence", (*found)[3]}}});
  }
  const auto replaces_malloc = [&](std::string_view entry) {
    return sys::LibraryFile(resolved.file_of(file_name(entry))).defines("malloc");
  };
  if (!options.heal_allocator && std::ranges::any_of(entries, replaces_malloc)) {
    check.summary += "; malloc is replaced, so deep-bound libraries, such as Julia's, need GPUSHIM_HEAL=allocator";
  }
  return check;
}

// The Python package has these rules, since they are mostly about PyTorch's builds.
Check check_toolchain(Context& context, const Probe& machine) {
  Paths command = context.python_package();
  if (command.empty()) return skipped("it needs gpushim's Python package");
  command.insert(command.end(), {"--toolchain-check", machine.cuda ? machine.cuda->text() : ""});
  for (const driver::Device& device : machine.devices) command.push_back(cat(device.arch));
  const Outcome child = run_child(context, command, {120, false, context.variables_for_python_package()});
  const Value review = parse_json(child.out).value_or(Value());
  if (review.is_null()) throw std::runtime_error(cat("the Python package ", child.ending(), ": ", child.last_words()));
  Check check{review["summary"].text(), {}, review["nvcc_problem"].is_null()};
  for (const Value& record : review["findings"].items()) check.findings.push_back(from_record(record).value());
  adjust_severity(check.findings, Situation::only_for_builds);
  if (check.status() == Check::Status::warning)
    check.summary += "; matters only if you compile, see `gpushim toolchain`";
  if (!check.ran) check.summary = review["nvcc_problem"].text();
  return check;
}

// The staged fault is survived only if the load hook and the driver hook both work alongside the user's preloads.
Check check_hooks(Context& context, const Options& options, std::vector<Finding> bad_options, double timeout) {
  if (!options.enabled) return skipped("turned off by the variable GPUSHIM");
  const Outcome child = stage(context, staged_faults[0], {timeout, true});
  if (child.finding(staged_faults[0].code) != nullptr) return {"the load hook and the driver hook work", bad_options};
  if (child.was_stopped()) return skipped("the test program was stopped", {child_failed("stages a fault", child)});
  bad_options.push_back(
      {"unwatched",
       Severity::warning,
       "gpushim did not see a fault that was staged with its stand-in driver",
       "run `gpushim selftest`, which leaves your preloads out; if that passes, one of them is in the way",
       {{"evidence", "the test program " + child.ending()}}});
  return {"they do not work here", bad_options};
}

}  // namespace

Finding perhaps_held(const Probe& machine) {
  return not_checked("no GPU was tested, as other jobs may hold them: " + machine.failure,
                     "run doctor again when `nvidia-smi` shows a free GPU");
}

Check check_driver(const Probe& machine) {
  const std::vector<Finding> findings = probed_findings(machine, false);
  const std::string version = sys::read_machine().module_version;
  const std::string module = version.empty() ? "no kernel module seen" : "kernel module " + version;
  if (machine.driver_file.empty()) {
    const auto absent = std::ranges::find(findings, Code("no-driver"), &Finding::code);
    const std::string state = absent == findings.end() ? "it did not start"
                              : absent->detail("file").empty()
                                  ? "none is installed"
                                  : cat(absent->summary, " (", absent->detail("file"), ')');
    return skipped(cat(state, "; ", module), findings);
  }
  return {cat(machine.cuda ? cat("CUDA ", machine.cuda->text(), ", ") : "", module, ", ", machine.driver_file,
              machine.failure.empty() ? "" : "; ", machine.failure),
          findings, machine.failure.empty()};
}

Check check_devices(const Probe& machine) {
  Paths kinds;
  for (const driver::Device& device : machine.devices) kinds.push_back(cat(device.name, " (sm_", device.arch, ')'));
  std::string summary = kinds.empty() ? "CUDA sees no GPU" : tally(kinds, " x ");
  if (const auto visible = variable("CUDA_VISIBLE_DEVICES")) summary += cat("; CUDA_VISIBLE_DEVICES=", *visible);
  const std::vector<Finding> findings = probed_findings(machine, true);
  // Notes are not printed, but this one says why CUDA sees no GPU.
  if (!findings.empty() && findings[0].severity == Severity::note)
    summary += cat("; ", findings[0].summary, "; help: ", findings[0].help);
  return {summary, findings, !kinds.empty()};
}

void run_checks(Context& context, double timeout, const std::function<void(Check)>& done) {
  const auto run = [&](const std::string& name, const std::function<Check()>& work) { done(attempt(name, work)); };
  std::vector<Finding> bad_options;
  const Options options = read_options(sys::copy_environment().value_or(""), bad_options);
  Probe machine;
  run("driver", [&] { return check_jobs_driver(context, machine = probe_for_torch(context, timeout), timeout); });
  run("devices", [&] { return check_devices(machine); });
  for (const driver::Device& device : machine.devices) {
    run(cat("GPU ", device.index), [&] { return check_gpu(context, device, timeout, GpuChoice::by_index); });
  }
  run("health", [&] { return check_visible_health(context, machine, timeout); });
  run("kernel images", [&] { return check_kernel_images(context, machine); });
  run("libraries", [&] { return check_libraries(context, machine, timeout); });
  run("preloads", [&] { return check_preloads(context, options); });
  run("toolchain", [&] { return check_toolchain(context, machine); });
  run("hooks", [&] { return check_hooks(context, options, bad_options, timeout); });
}

}  // namespace gpushim::commands
