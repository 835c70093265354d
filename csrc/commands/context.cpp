// The executable finds the rest from its own place, so that an installation can be moved:
//
//   a prefix, or the Python package:  bin/gpushim beside lib/libgpushim.so
//   a tree of rocks:                  bin/gpushim beside lib/lua/VERSION/gpushim/libgpushim.so
//   a build directory:                both in one directory
//   pip's copy among the scripts:     the package is in a usual place nearby, or else gpushim-python knows where
//
// pip writes gpushim-python, and so it alone knows which Python that is. With `--link-mode symlink`, uv leaves the
// executable in its cache, and the installation is around a link to it.

#include "commands/context.h"

#include <sys/auxv.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/environment.h"
#include "base/files.h"
#include "base/json.h"
#include "base/preload_list.h"
#include "base/usage_error.h"
#include "commands/children/child.h"
#include "packages/library_file.h"

namespace gpushim::commands {
namespace {

// `python -m gpushim` describes itself in this, since its flags and its working directory shape its path.
constexpr const char* caller_variable = "_GPUSHIM_PYTHON";

// The directory of the executable, and then of each link that led to it, back to the path that was run.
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
    if (core_.empty() && python_package_.empty()) look_around(bin);
  }
  if (const auto caller = parse_json(environment(caller_variable))) {
    python_is_known_ = true;
    python_.emplace(*caller);
    python_package_ = (*caller)["command"].texts();
  }
  unsetenv(caller_variable);
}

void Context::look_around(const std::string& bin) {
  const std::string root(directory_name(bin));
  if (sys::exists(bin + "/gpushim-python")) python_package_ = {bin + "/gpushim-python"};

  const std::string in_package = "/gpushim/lib/libgpushim.so";
  const std::string python = "/python" GPUSHIM_PYTHON_VERSION;
  // A pip install into a conda environment may lie beside another release's prefix, so its own package comes first.
  for (const std::string& site : {cat("/lib", python, "/site-packages"), cat("/lib64", python, "/site-packages"),
                                  cat("/lib", python, "/dist-packages"), std::string()}) {
    const std::string path = cat(root, site, in_package);
    if (core_.empty() && sys::exists(path)) core_ = sys::real_path(path);
  }
  Paths directories = {root + "/" GPUSHIM_LIBDIR, root + "/lib", bin};
  for (const std::string& lua : core_.empty() ? sys::list_directory(root + "/lib/lua") : Paths()) {
    directories.push_back(cat(root, "/lib/lua/", lua, "/gpushim"));
  }
  for (const std::string& directory : directories) {
    if (!core_.empty() || !sys::exists(directory + "/libgpushim.so")) continue;
    core_ = directory + "/libgpushim.so";
    in_prefix_ = true;
  }
}

Context::Context(const std::string& package, const Value& python_facts)
    : command_(package + "/bin/gpushim"),
      core_(package + "/lib/libgpushim.so"),
      python_is_known_(true),
      python_(python_facts) {}

Value Context::ask_python(const Paths& command) {
  const Outcome child = run_child(*this, command, {.timeout = 30});
  const auto lines = split(child.out, "\n");
  Value facts = child.status == 0 && !lines.empty() ? parse_json(lines.back()).value_or(Value()) : Value();
  if (facts.is_null()) python_failure_ = cat(command[0], " did not describe itself, and ", child.ending());
  return facts;
}

void Context::find_package() {
  const Value facts = python_package_.empty() ? Value() : ask_python({python_package_[0], "--describe"});
  if (facts.is_null()) return;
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
    // A site's prefix serves everyone, so the user's own Python comes before the one that it was built with.
    if (const std::string users = in_prefix_ ? find_program("python3") : ""; !users.empty()) {
      const Value facts = ask_python({users, "-c", std::string(python_helper()), "describe"});
      if (!facts.is_null()) python_.emplace(facts);
    }
    if (!python_) find_package();
  }
  return python_ ? &*python_ : nullptr;
}

Variables Context::variables_for_python_package() {
  return in_prefix_ && python() != nullptr ? Variables{{"_GPUSHIM_TORCH", python()->torch}} : Variables();
}

}  // namespace gpushim::commands
