#include "commands/load/libraries.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "base/text.h"
#include "commands/children/child.h"
#include "commands/doctor/doctor.h"
#include "commands/doctor/installed.h"
#include "commands/heal/advice.h"
#include "commands/load/load.h"
#include "explain/libraries/mixed_libraries.h"
#include "explain/libraries/overwritten.h"
#include "model/nvidia_libraries.h"

namespace gpushim::commands {
namespace {

// Such as libcublas.so.12, under the name that programs link.
bool is_entry_point(std::string_view name) {
  return nvidia_soname(name).has(NvidiaLibrary::entry_point) && name == soname_of(name) && contains(name, ".so.");
}

Paths installed_entry_points(const Python* python) {
  Paths directories;
  if (python != nullptr) {
    if (!python->torch.empty()) directories.push_back(python->torch + "/lib");
    for (const std::string& site : python->package_directories) {
      for (const std::string& wheel : sys::list_directory(site + "/nvidia")) {
        directories.push_back(cat(site, "/nvidia/", wheel, "/lib"));
      }
    }
    directories.push_back(python->prefixes.at(0) + "/lib");
  }
  for (const std::string& entry : sys::directories_in("LD_LIBRARY_PATH")) directories.push_back(entry);
  Paths libraries;
  for (const std::string& directory : directories) {
    for (const std::string& name : sys::list_directory(directory)) {
      if (is_entry_point(name)) libraries.push_back(cat(directory, '/', name));
    }
  }
  return libraries;
}

// Those in the loader's cache, which an environment without copies of its own gets.
Paths system_entry_points(Context& context) {
  std::string ldconfig = find_program("ldconfig");
  if (ldconfig.empty()) ldconfig = "/sbin/ldconfig";
  if (!sys::exists(ldconfig)) return {};
  const Outcome listing = run_child(context, {ldconfig, "-p"}, {.timeout = 10});
  if (!listing.status) throw std::runtime_error("`ldconfig -p` ran out of time");
  Paths libraries;
  for (const std::string_view line : split(listing.out, "\n")) {
    const std::string path(contains(line, " => ") ? line.substr(line.find(" => ") + 4) : "");
    if (is_entry_point(file_name(path)) && sys::LibraryFile(path).is_for_this_processor()) libraries.push_back(path);
  }
  return libraries;
}

// First adds to `chosen` what the loader would choose for the other installed CUDA libraries.
std::vector<Finding> find_conflicts(Context& context, Trace& chosen) {
  Paths libraries = installed_entry_points(context.python());
  if (libraries.empty()) libraries = system_entry_points(context);
  std::set<std::string_view> traced;
  for (const std::string& library : libraries) {
    const std::string earlier = chosen.file_of(file_name(library));
    // cuDNN opens its parts later, so it is traced even if it has been chosen already.
    const std::string& path = earlier.empty() ? library : earlier;
    if (!traced.insert(file_name(library)).second) continue;
    const Paths parts = parts_opened_by(path);
    if (parts.empty() && !earlier.empty()) continue;
    for (const auto& [name, file] : whole_trace(context, path, parts).found) chosen.add(name, file);
  }
  const sys::RealDisk disk;
  std::vector<Finding> found = rules::find_mixed_libraries(disk, chosen.files(), Severity::error);
  std::ranges::move(rules::find_older_families(disk, chosen.files()), std::back_inserter(found));
  const Python* python = context.python();
  Host host{python != nullptr ? python->executable : context.command(), python != nullptr, chosen.files()};
  host.is_forecast = true;
  return heal::with_advice(context, host, std::move(found));
}

// Whether both have one cause, and so one fix.
bool has_same_cause(const Finding& one, const Finding& other) {
  const std::string wheel = rules::damaged_wheel(one), needs = one.detail("needs");
  return (!wheel.empty() && wheel == rules::damaged_wheel(other)) ||
         (!needs.empty() && needs == other.detail("needs") && one.help == other.help);
}

void check_packages(const Installed& installed, const Probe& machine, const Trace& chosen,
                    std::vector<Finding>& findings) {
  std::vector<Finding> found = find_lost_cudnn_parts(installed, chosen.files());
  std::ranges::move(find_unmet_needs(installed), std::back_inserter(found));
  std::ranges::move(find_overwritten_libraries(installed), std::back_inserter(found));
  if (auto cpu_only = find_cpu_only_torch(installed, machine)) found.push_back(std::move(*cpu_only));
  for (Finding& finding : found) {
    const auto covers = [&](const Finding& reported) {
      return reported.severity >= finding.severity && has_same_cause(reported, finding);
    };
    if (std::ranges::none_of(findings, covers)) findings.push_back(std::move(finding));
  }
}

}  // namespace

// Follows PyTorch's order of loading. Other programs are taken to load the environment's own copy of a library first.
Check check_libraries(Context& context, const Probe& machine, double timeout) {
  const std::string torch = context.python() != nullptr ? context.python()->torch : "";
  Trace chosen;
  bool troubled = false;
  // In the order in which PyTorch loads them.
  for (const std::string& root : {torch + "/lib/libtorch_global_deps.so", torch + "/lib/libtorch_cuda.so"}) {
    if (torch.empty() || !sys::is_file(root)) continue;
    const Trace resolved = whole_trace(context, root);
    for (const auto& [name, file] : resolved.found) chosen.add(name, file);
    troubled = troubled || resolved.status != 0 || contains(resolved.complaints, "not found") ||
               !std::ranges::all_of(resolved.missing, is_driver_library);
  }
  const bool has_torch = !chosen.found.empty();
  Trace by_torch = chosen;
  Check check{"", find_conflicts(context, chosen)};
  // PyTorch loads some libraries by path, which may avoid the conflict. Only a real import shows that, and it is slow.
  if (has_torch && (troubled || !check.findings.empty())) {
    const LoadResult real = load(context, {.targets = {"torch"}, .timeout = std::min(2 * timeout, max_timeout)});
    if (real.timed_out) throw std::runtime_error("`import torch` ran out of time; raise --timeout");
    if (real.loaded) {
      chosen = {};
      for (const std::string& file : real.files) chosen.add(file_name(file), sys::tidy(file));
      by_torch = chosen;
      check.findings = find_conflicts(context, chosen);
      std::ranges::copy_if(real.findings, std::back_inserter(check.findings),
                           [](const Finding& finding) { return finding.code == "library-healed"; });
    } else {
      check.summary = "; `import torch` fails";
      for (const Finding& cause : real.findings) {
        std::erase_if(check.findings,
                      [&](const Finding& other) { return other.detail("family") == cause.detail("family"); });
      }
      check.findings.insert(check.findings.begin(), real.findings.begin(), real.findings.end());
    }
  }
  if (context.python() != nullptr) {
    const Installed installed(context, *context.python(), machine, by_torch);
    check_packages(installed, machine, chosen, check.findings);
    std::ranges::move(find_split_cxx_runtimes(context, installed), std::back_inserter(check.findings));
    if (!installed.is_complete()) {
      check.findings.push_back(
          not_checked("the search of the Python packages ran out of time, so their needs were not checked",
                      "run doctor again, now that the file system has cached some of them"));
    }
  } else if (!context.python_failure().empty()) {
    check.findings.push_back(not_checked("the Python environment was not checked: " + context.python_failure(),
                                         "repair that Python, or put another first on PATH"));
  }
  std::set<std::string> libraries;
  for (const auto& [name, file] : chosen.found) {
    if (is_entry_point(name)) libraries.insert(name);
  }
  check.summary.insert(0, libraries.empty()
                              ? "no cuDNN, cuBLAS or cuSPARSE is in this environment or on the library path"
                              : join(libraries));
  return check;
}

}  // namespace gpushim::commands
