#include "commands/heal/advice.h"

#include "base/environment.h"
#include "base/environment_copy.h"
#include "base/files.h"
#include "commands/heal/openings.h"
#include "commands/heal/plan.h"
#include "model/cxx_runtime.h"
#include "model/loads/rivals.h"
#include "model/nvidia_libraries.h"
#include "model/options/options.h"

namespace gpushim::commands::heal {
namespace {

// A job waits for its findings for five seconds at most.
constexpr double advice_trial_seconds = 1.5;

struct Blamed {
  std::string name;
  std::string file = {};  // the wrong copy; empty if there was none
  bool is_static_copy = false;
};

Blamed blamed_by(const Finding& finding) {
  const std::string file = finding.detail("file"), winner = finding.detail("winner");
  if (finding.code == "no-driver") return {"libcuda.so.1"};
  if (finding.code == "stub-driver" || finding.code == "driver-mismatch" || finding.code == "driver-too-old")
    return {std::string(soname_of(file)), file};
  if (finding.detail("family") == cxx_runtime::family) return {std::string(cxx_runtime::shared_name), file, true};
  if (!winner.empty()) return {std::string(soname_of(winner)), winner};
  const Paths needs = field(finding.details, "needs").texts();
  return {finding.code != "missing-library" ? "" : needs.empty() ? finding.detail("needs") : needs[0]};
}

// The load that brought the blamed file in, as it would have been with healing on from the start.
loads::Opening replay(loads::Process process, const Blamed& blamed, const std::string& user) {
  if (contains(user, "/") && process.holder_of(user) == nullptr)
    process.loaded.push_back(loads::read_links(user).value_or(loads::Links{user}));
  const auto importer = std::ranges::find_if(process.loaded, [&](const auto& file) { return file.needs(blamed.name); });
  const std::string name = blamed.is_static_copy              ? blamed.file
                           : importer != process.loaded.end() ? importer->path
                                                              : blamed.name;
  const std::string_view family = main_stem_of(nvidia_soname(blamed.name).family);
  const bool is_opened_by_user = name == blamed.name;
  std::erase_if(process.loaded, [&](const loads::Links& file) {
    if (&file == process.loaded.data() || (is_opened_by_user && file.path == user)) return false;
    const bool is_relative = is_in_checked_family(blamed.name) && file.soname.starts_with(cat("lib", family));
    return file.path == name || file.path == blamed.file || file.answers_to(blamed.name) || is_relative;
  });
  return {process, name, user};
}

bool has_step(const loads::Opening& opening, const Blamed& blamed) {
  return std::ranges::any_of(loads::walk(opening), [&](const loads::Step& step) {
    const bool is_it = step.name == blamed.name || blamed.is_static_copy;
    return is_it && sys::real_path(step.file.path) == sys::real_path(blamed.file);
  });
}

}  // namespace

bool is_on() {
  std::vector<Finding> problems;
  return read_options(sys::copy_environment().value_or(""), problems).heal_libraries;
}

void add_advice(Context& context, const Host& host, Finding& finding, const std::string& asked_for) {
  const Blamed blamed = blamed_by(finding);
  if (loads::kind_of(blamed.name) == loads::Kind::other || !finding.detail("used_by").empty()) return;
  for (const std::string_view preload : split(environment("LD_PRELOAD"), " :")) {
    if (!blamed.file.empty() && soname_of(preload) == soname_of(blamed.file)) return;  // the user's own choice
  }
  Paths files = {host.executable};
  for (const std::string& file : host.loaded) {
    if (contains(file, "/") && sys::real_path(file) != sys::real_path(host.executable)) add_once(files, file);
  }
  const loads::Process process = process_holding(context, files, host.is_python);
  const std::string user = is_driver_library(blamed.name) ? "" : finding.detail("file");

  // If none of these has it, the wrong copy came by a way that healing does not touch, such as its path.
  auto opening = asked_for.empty() || asked_for == host.executable
                     ? start_of(host.executable, environment("LD_PRELOAD"))
                     : std::nullopt;
  const bool is_programs = opening && has_step(*opening, blamed);
  if (!is_programs) opening = loads::Opening{process, asked_for, user};
  if (!is_programs && (asked_for.empty() || !has_step(*opening, blamed))) opening = replay(process, blamed, user);
  if (!has_step(*opening, blamed)) return;

  const Plan plan = plan_for(context, *opening, is_programs && host.loaded.empty() ? 0 : advice_trial_seconds);
  if (plan.refusal) return set_field(finding.details, {"healing", plan.refusal->detail("healing")});
  const auto cure = plan.substitutes.find(blamed.name);
  // If the option was on, it has had its chance: the load came before gpushim, or the repair failed.
  const bool was_tried = !is_programs && !host.loaded.empty() && !host.is_forecast && is_on();
  if (cure == plan.substitutes.end() || was_tried) return;
  set_field(finding.details, {"healing", cat("GPUSHIM_HEAL=libraries would load ", cure->second,
                                             is_programs ? ", under `gpushim run`" : "")});
}

std::vector<Finding> with_advice(Context& context, const Host& host, std::vector<Finding> findings) {
  for (Finding& finding : findings) add_advice(context, host, finding);
  return findings;
}

}  // namespace gpushim::commands::heal
