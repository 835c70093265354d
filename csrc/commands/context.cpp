// The executable looks for the core around its own directory; base/installation.cpp has the layouts. If that fails, as
// in an editable install, it asks gpushim-python. pip writes that script, so only it knows which Python is meant.

#include "commands/context.h"

#include <sys/auxv.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/environment.h"
#include "base/files.h"
#include "base/installation.h"
#include "base/json.h"
#include "base/preload_list.h"
#include "base/usage_error.h"
#include "commands/children/child.h"
#include "packages/library_file.h"

namespace gpushim::commands {
namespace {

// `python -m gpushim` passes its own description here, since its flags and working directory change sys.path.
constexpr const char* caller_variable = "_GPUSHIM_PYTHON";

// The directory of the executable, and then of each link that led to it, back to the path that was run. With
// `--link-mode symlink`, uv leaves the executable in its cache, and the installation is around a link to it.
Paths places_of(const std::string& executable) {
  constexpr size_t max_links = 40;
  Paths places;
  std::string path = pointer_to<const char>(getauxval(AT_EXECFN));
  for (std::string target; places.size() < max_links && !(target = sys::link_target(path)).empty();) {
    const std::string& place = places.emplace_back(sys::home_of(path));
    path = target.starts_with('/') ? target : cat(place, '/', target);
  }
  places.emplace_back(directory_name(executable));
  std::ranges::reverse(places);
  return places;
}

}  // namespace

Python::Python(const Value& facts)
    : executable(facts["executable"].text()),
      version(facts["version"].text()),
      path(facts["path"].texts()),
      prefixes(facts["prefixes"].texts()),
      package_directories(facts["package_directories"].texts()),
      scan_directories(facts["scan_directories"].texts()),
      editable_owners(facts["editable_owners"]),
      torch(facts["torch"]["path"].text()),
      torch_version(facts["torch"]["version"].text()),
      torch_cuda(facts["torch"]["cuda"].text()),
      torch_is_cpu_only(facts["torch"]["backend"].text() == "cpu") {}

std::string_view python_helper() {
  return
#include "python_helper.inc"
      ;
}

Context::Context() : command_(sys::real_path("/proc/self/exe")) {
  for (const std::string& bin : places_of(command_)) {
    const sys::InstalledCore found = sys::core_beside(bin);
    core_ = found.path;
    in_prefix_ = found.in_prefix;
    if (sys::exists(bin + "/gpushim-python")) python_package_ = {bin + "/gpushim-python"};
    if (!core_.empty() || !python_package_.empty()) break;
  }
  if (const auto caller = parse_json(environment(caller_variable))) {
    python_is_known_ = true;
    python_.emplace(*caller);
    python_package_ = (*caller)["command"].texts();
  }
  unsetenv(caller_variable);
}

Context::Context(const std::string& package, const Value& python_facts)
    : command_(package + "/bin/gpushim"),
      core_(package + "/lib/libgpushim.so"),
      python_is_known_(true),
      python_(python_facts) {}

// Leaves python_ empty on failure.
void Context::ask_python(const Paths& command) {
  const Outcome child = run_child(*this, command, {.timeout = 30});
  const auto lines = split(child.out, "\n");
  const Value facts = child.status == 0 && !lines.empty() ? parse_json(lines.back()).value_or(Value()) : Value();
  if (facts.is_null()) {
    python_failure_ = cat(command[0], " did not describe itself, and ", child.ending());
    return;
  }
  python_.emplace(facts);
  if (core_.empty()) core_ = facts["core"].text();
}

const std::string& Context::core() {
  if (core_.empty()) python();
  if (core_.empty())
    throw UsageError(cat("libgpushim.so is not where ", command_, " expects it; install gpushim again"));
  return core_;
}

std::string Context::preloadable_core() {
  std::string path = core();
  if (const Error error = sys::make_preloadable(path)) throw UsageError(*error);
  return path;
}

std::string Context::selftest_file(std::string_view name) {
  const std::string beside = cat(directory_name(core()), "/selftest/", name);
  std::string path = sys::exists(beside) ? beside : cat(directory_name(core()), "/gpushim/selftest/", name);
  if (!sys::exists(path)) throw UsageError(cat("the selftest's ", name, " is missing; install gpushim again"));
  return path;
}

const Python* Context::python() {
  if (!std::exchange(python_is_known_, true)) {
    // Many users share a site's prefix, so the python3 on PATH comes before the one that the prefix was built with.
    const std::string users = in_prefix_ ? find_program("python3") : "";
    if (!users.empty()) ask_python({users, "-c", std::string(python_helper()), "describe"});
    if (!python_ && !python_package_.empty()) ask_python({python_package_[0], "--describe"});
  }
  return python_ ? &*python_ : nullptr;
}

void Context::use_python(const Value& facts) {
  python_is_known_ = true;
  python_ = facts.is_null() ? std::nullopt : std::optional(Python(facts));
}

Variables Context::variables_for_python_package() {
  return in_prefix_ && python() != nullptr ? Variables{{"_GPUSHIM_TORCH", python()->torch}} : Variables();
}

}  // namespace gpushim::commands
