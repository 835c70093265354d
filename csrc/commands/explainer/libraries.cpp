#include "commands/explainer/libraries.h"

#include "base/environment.h"
#include "base/environment_copy.h"
#include "commands/children/child.h"
#include "commands/heal/advice.h"
#include "commands/heal/plan.h"
#include "commands/load/libraries.h"
#include "explain/libraries/mixed_libraries.h"
#include "explain/libraries/outcome.h"
#include "model/loads/rivals.h"
#include "model/nvidia_libraries.h"
#include "packages/real_disk.h"

namespace gpushim::commands {
namespace {

using Ending = LibraryTrouble::Outcome;

// Each costs a trace by the loader, and a search.
constexpr size_t max_examined_loads = 8;

// From the job's own files. Running its Python would run its start-up code. Null if it is not Python.
Value python_of(const LibraryTrouble& job) {
  const auto release_in = [](std::string_view name) {
    return take_prefix(name, "python") || take_prefix(name, "libpython")
               ? image::Version::parse(name.substr(0, name.find(".so")))
               : std::nullopt;
  };
  auto release = release_in(file_name(job.executable));
  for (const std::string& file : job.loaded) {
    if (!release) release = release_in(file_name(file));
  }
  if (!release) return {};
  // A virtual environment's Python is a link, so only the name that it was run by leads there.
  loads::Process process{{{job.executable}}};
  process.invoked_as = contains(job.invoked_as, "/") ? job.invoked_as : find_program(job.invoked_as);
  for (const std::string& file : job.loaded) process.loaded.push_back({file});
  const Paths prefixes = {std::string(directory_name(sys::home_of(process.invoked_as))),
                          std::string(directory_name(sys::home_of(job.executable)))};
  Paths sites = loads::sites_of(process);
  // A directory on PYTHONPATH may be a home directory full of data.
  std::erase_if(sites, [](const std::string& site) {
    return std::ranges::none_of(sys::list_directory(site), [](const std::string& name) {
      return name.ends_with(".dist-info") || name == "nvidia";
    });
  });
  return Fields{{"version", release->text() + ".0"}, {"package_directories", sites}, {"prefixes", prefixes}};
}

// For a program that never called dlerror, the loader is asked again.
std::optional<rules::Complaint> complaint_about(Context& context, const FailedLoad& load, const std::string& caller) {
  if (!load.complaint.empty()) return rules::find_complaint(load.complaint);
  const auto found_as = [&](const std::string& name) {
    return trace(context, caller, {name}).file_of(file_name(name));
  };
  const std::string file = contains(load.name, "/") ? load.name : found_as(load.name);
  Paths missing = sys::is_file(file) ? trace(context, file).missing : Paths{load.name};
  // The name without its version is cuDNN's last resort.
  const std::string unversioned = load.name.substr(0, load.name.find(".so")) + ".so";
  if (file.empty() && is_main_cudnn(caller) && !found_as(unversioned).empty()) return std::nullopt;
  if (missing.empty()) return std::nullopt;
  return rules::Complaint{rules::Complaint::Kind::missing_library, "", missing[0]};
}

}  // namespace

std::vector<Finding> explain_library_trouble(Context& context, const LibraryTrouble& trouble) {
  context.use_python(python_of(trouble));
  const Host host{trouble.executable, context.python() != nullptr, trouble.loaded,
                  trouble.outcome == Ending::ran_without_gpu ? Severity::warning : Severity::error};
  for (const FailedLoad& load :
       std::span(trouble.failed_loads).first(std::min(trouble.failed_loads.size(), max_examined_loads))) {
    const auto complaint = complaint_about(context, load, load.caller.empty() ? trouble.executable : load.caller);
    if (!complaint) continue;
    const bool is_itself_absent =
        complaint->kind == rules::Complaint::Kind::missing_library && complaint->file == load.name;
    const std::string user = !is_itself_absent ? load.name : opens_for_others(load.caller) ? "" : load.caller;
    Finding finding = explain_complaint(context, host, *complaint, user);
    if (rules::is_cause_of_outcome(finding, load, trouble.outcome))
      return {rules::tied_to_outcome(std::move(finding), load, trouble.outcome)};
  }
  if (trouble.outcome == Ending::ran_without_gpu) return {};
  auto older = rules::find_older_families(sys::RealDisk(), trouble.loaded);
  std::erase_if(older, [&](const Finding& finding) {
    return trouble.outcome == Ending::failed_after_gpu_work && finding.detail("family") != "cuDNN";
  });
  return heal::with_advice(context, host, std::move(older));
}

std::vector<Finding> plan_for_job(Context& context, const loads::Opening& opening) {
  // The job may have changed the variable since its loader read it.
  keep_environment(cat("LD_LIBRARY_PATH=", join(opening.process.library_path, ":"), '\0',
                       "LD_PRELOAD=", environment("LD_PRELOAD"), '\0', sys::copy_environment().value_or("")));
  return heal::plan_for(context, opening, heal::usual_trial_seconds).findings();
}

}  // namespace gpushim::commands
