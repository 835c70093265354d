#include "commands/explainer/explainer.h"

#include <system_error>

#include "base/files.h"
#include "base/text.h"
#include "commands/children/nvml.h"
#include "commands/explainer/libraries.h"
#include "commands/heal/advice.h"
#include "explain/faults/memory_holders.h"
#include "explain/images/advice.h"
#include "explain/libraries/mixed_libraries.h"
#include "explain/start/driver_install.h"
#include "explain/start/findings.h"
#include "machine/pci.h"
#include "machine/services.h"
#include "model/driver_files.h"
#include "packages/library_file.h"

namespace gpushim::commands {
namespace {

constexpr double nvml_patience_seconds = 2;

template <class... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};
template <class... Lambdas>
Overloaded(Lambdas...) -> Overloaded<Lambdas...>;

DriverFile read_driver_file(const FailedStart& failure, const std::string& machines_own) {
  const std::string& path = failure.call.driver_file;
  DriverFile file{sys::real_path(path), sys::home_of(path), sys::driver_version_of(path)};
  file.is_installed = sys::is_driver_directory(file.home);
  file.route = sys::route_to(path, failure.libraries);
  const std::string beside = cat(file.home, "/libcuda.so.", failure.machine.module_version);
  if (sys::is_file(beside)) file.modules_beside = beside;
  file.is_also_in_compat = sys::exists(cat(compat_directory, '/', file_name(file.real_path)));
  file.is_machines_own = sys::real_path(machines_own) == file.real_path;
  return file;
}

HostState with_unusable_libcuda(HostState host, const AbsentDriver& absent) {
  const sys::MappedFile refused(absent.refused_file());
  host.refused_libcuda_is_empty = !refused.error() && refused.bytes().empty();
  const Paths copies = sys::find_driver_files("libcuda.so.1");
  if (const auto dangling = std::ranges::find_if_not(copies, sys::exists); dangling != copies.end()) {
    host.dangling_link = *dangling;
    host.dangling_target = sys::link_target(*dangling);
  }
  return host;
}

}  // namespace

HostState Explainer::read_host(const FailedStart& failure) {
  HostState host{.own_libcuda = sys::machines_own_libcuda(failure.machine)};
  host.libcuda = read_driver_file(failure, host.own_libcuda);
  host.own_libcuda_has_link = sys::exists(cat(directory_name(host.own_libcuda), "/libcuda.so.1"));
  host.has_wsl_memory_library = sys::wsl_driver_has(wsl_memory_library);
  host.uid = geteuid();
  host.drivers_of_cards = sys::drivers_of_cards();
  host.mps_directory = sys::mps_directory();
  host.mps_obstacle = sys::mps_obstacle();
  host.has_nvswitch = sys::has_nvswitch();
  host.times_suspended = sys::times_suspended();
  host.hmm_is_disabled = sys::hmm_is_disabled();
  host.fabric_manager_runs = sys::fabric_manager_runs;
  host.ask_nvml = [this, uuid = failure.call.gpu_uuid] { return ask_nvml(uuid.empty() ? Paths() : Paths{uuid}); };
  return host;
}

sys::GpuStates Explainer::ask_nvml(const Paths& uuids) try {
  if (nvml_is_stuck_) return {"NVML gave no answer a moment ago", true};
  sys::GpuStates states = gpu_states_in(run_nvml(context_, uuids, nvml_patience_seconds));
  nvml_is_stuck_ = states.is_stuck;
  return states;
} catch (const std::system_error& error) {
  return {"NVML could not be asked: " + error.code().message()};
}

sys::GpuStates Explainer::states_of(std::span<const driver::Device> devices) {
  Paths uuids;
  for (const driver::Device& device : devices) uuids.push_back(device.uuid);
  return uuids.empty() ? sys::GpuStates() : ask_nvml(uuids);
}

Finding Explainer::with_package(Finding finding, const std::string& file) {
  if (!file.empty()) set_field(finding.details, {"package", disk_.package_of(file)});
  return finding;
}

std::vector<Finding> Explainer::answer(const std::optional<Finding>& plain, const AnyFacts& facts) {
  using Findings = std::vector<Finding>;
  const auto advised = [&](Findings findings, const Paths& loaded) {
    const Host host{loaded.empty() ? context_.command() : loaded[0], false, loaded};
    return heal::with_advice(context_, host, std::move(findings));
  };
  const Overloaded rule_for{
      [&](const FailedStart& failure) -> Findings {
        return advised({rules::explain_failed_start(plain.value(), failure, read_host(failure))}, failure.libraries);
      },
      [&](const FirstFailure& first) -> Findings {
        const auto trouble = rules::diagnose_hardware(first.start, read_host(first.start));
        return trouble ? Findings{with_diagnosis(plain.value(), *trouble)} : Findings();
      },
      [&](const AbsentDriver& absent) -> Findings {
        const HostState host = with_unusable_libcuda(read_host({{}, absent.machine}), absent);
        return advised({rules::explain_absent_driver(plain.value(), absent, host)}, {});
      },
      [&](const OldDriver& old) -> Findings {
        return advised({rules::explain_old_driver(plain.value(), old, read_host(old.start))}, old.start.libraries);
      },
      [&](const FullGpus& full) -> Findings {
        return {rules::with_memory_holders(plain.value(), full, states_of(full.devices), job_)};
      },
      [&](const DeadContext& dead) -> Findings {
        const Finding owned = with_package(plain.value(), plain->detail("file"));
        return {rules::explain_dead_context(owned, dead, states_of(dead.devices))};
      },
      [&](rules::UnfitCode code) -> Findings {
        if (code.wants_package) code.subject.package = disk_.package_of(code.subject.file);
        return {with_advice(plain.value(), code)};
      },
      [&](const OwnedFile& file) -> Findings { return {with_package(plain.value(), file.path)}; },
      [&](const LibraryTrouble& trouble) { return explain_library_trouble(context_, trouble); },
      // Only warnings: the job still runs, so it has not called a missing function.
      [&](const LoadedLibraries& loaded) {
        Findings found = rules::find_mixed_libraries(disk_, loaded.paths, Severity::warning);
        // An older family matters only if the job's framework refuses it.
        for (Finding& older : rules::find_older_families(disk_, loaded.paths)) {
          older.severity = Severity::note;
          found.push_back(std::move(older));
        }
        return advised(found, loaded.paths);
      },
      [&](const loads::Opening& opening) { return plan_for_job(context_, opening); }};
  return std::visit(rule_for, facts);
}

}  // namespace gpushim::commands
