#include "commands/scan/request.h"

#include <algorithm>
#include <utility>

#include "base/usage_error.h"
#include "commands/children/probe.h"
#include "commands/scan/fleet.h"
#include "explain/images/advice.h"
#include "formats/image/releases.h"

namespace gpushim::commands {
namespace {

Requirement parse_requirement(const std::string& typed) {
  const std::string word = lower(trim(typed));
  if (word != "native" && word != "runnable")
    throw UsageError(in_quotes(typed) + " is not a requirement; give native or runnable");
  return word == "native" ? Requirement::native : Requirement::runnable;
}

Value cuda_of(const std::optional<rules::Driver>& driver) {
  return driver && driver->cuda ? Value(driver->cuda->text()) : Value();
}

// "sm_90@550", or "sm_90" with any driver.
std::string with_driver(const Column& column) {
  const auto& driver = column.driver;
  return cat("sm_", column.target.arch,
             !driver          ? ""
             : driver->branch ? cat('@', *driver->branch)
                              : '@' + cuda_of(driver).text());
}

// The one place where scan changes a severity, besides --ignore. The machine's faults explain why no GPU was found, but
// are no fault of the files.
std::vector<Finding> as_scans_notes(std::vector<Finding> findings) {
  std::erase_if(findings, [](const Finding& finding) { return finding.severity == Severity::note; });
  for (Finding& finding : findings) finding.severity = Severity::note;
  return findings;
}

}  // namespace

void ScanRequest::add_gpu(const rules::NamedGpu& gpu, const std::string& label) {
  const std::string plain = cat("sm_", gpu.arch);
  Column column{rules::target_in_environment(gpu.arch, {}), gpu.driver ? gpu.driver : driver, {}, plain, plain};
  if (column.driver) {
    column.target.driver = column.driver->cuda.value_or(image::newest_known_cuda);
    column.target.driver_is_later = !column.driver->cuda;
    // "Blackwell@570" leaves out the later models of that generation, which need a newer driver.
    if (gpu.is_implied && column.target.driver < image::architecture_of(gpu.arch)->first_driver) return;
  }
  const std::string full = with_driver(column);
  if (std::ranges::count(columns, full, with_driver) != 0) return;
  if (is_fleet) column.heading = full;
  column.label = label.empty() ? column.heading : label;
  for (Column& other : columns) {
    if (other.target.arch != gpu.arch) continue;
    other.key = with_driver(other);
    column.key = full;
  }
  columns.push_back(std::move(column));
}

bool may_hide_gpus(const Probe& machine) {
  return machine.devices.empty() && std::ranges::any_of(machine.findings, [](const Finding& finding) {
           const bool shows_none =
               finding.code == "no-driver" || finding.code == "stub-driver" || finding.code == "no-visible-device";
           return finding.severity != Severity::note && !shows_none;
         });
}

ScanRequest make_scan_request(Context& context, Paths paths, const std::optional<std::string>& gpus,
                              const std::optional<std::string>& driver, const std::optional<std::string>& requirement) {
  ScanRequest request{std::move(paths)};
  if (requirement) request.requirement = parse_requirement(*requirement);
  if (driver) request.driver = rules::parse_driver(*driver);
  if (gpus) {
    const auto fleet = read_fleet(*gpus);
    const auto has_driver = [](const rules::NamedGpu& gpu) { return gpu.driver.has_value(); };
    if (driver && std::ranges::all_of(fleet, has_driver)) {
      throw UsageError("--driver would apply to no GPU, as each has its own after an @");
    }
    request.is_fleet = std::ranges::any_of(fleet, has_driver);
    for (const rules::NamedGpu& gpu : fleet) request.add_gpu(gpu);
    return request;
  }
  if (requirement) throw UsageError("--require needs --gpu, so that its answer does not depend on the machine");

  const Probe machine = probe_machine(context, 30);
  if (!request.driver && machine.cuda && !machine.devices.empty()) request.driver = {machine.cuda};
  for (const driver::Device& device : machine.devices) request.add_gpu({device.arch}, device.label());
  request.lists_support = machine.devices.empty();
  for (const int arch : request.lists_support ? rules::named_architectures() : std::vector<int>())
    request.add_gpu({arch});
  request.machines_findings = as_scans_notes(machine.findings);
  request.misses_own_gpus = may_hide_gpus(machine);
  return request;
}

Value::List describe_fleet(const ScanRequest& request) {
  Value::List fleet;
  for (const Column& column : request.lists_support ? std::vector<Column>() : request.columns) {
    fleet.emplace_back(Fields{{"gpu", column.key},
                              {"arch", cat("sm_", column.target.arch)},
                              {"driver", cuda_of(column.driver)},
                              {"branch", column.driver ? column.driver->branch : std::nullopt}});
  }
  return fleet;
}

}  // namespace gpushim::commands
