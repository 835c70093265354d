#include "preload/libraries/outcome.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cerrno>

#include "base/environment.h"
#include "base/environment_copy.h"
#include "base/files.h"
#include "base/text.h"
#include "model/nvidia_libraries.h"
#include "preload/driver/state.h"
#include "preload/explainer/client.h"
#include "preload/journal/journal.h"
#include "preload/libraries/attempts.h"
#include "preload/loader/object_files.h"
#include "preload/start/failed_call.h"

namespace gpushim::guards {
namespace {

using Outcome = LibraryTrouble::Outcome;

constexpr const char* driver_name = "libcuda.so.1";

// The library that the loader blames, which may be a dependency of the one that was asked for.
std::string_view blamed_in(const FailedLoad& load) {
  return load.complaint.empty() ? load.name : std::string_view(load.complaint).substr(0, load.complaint.find(": "));
}

bool is_about(const FailedLoad& load, unsigned traits) {
  return nvidia_library(load.name).has(traits) || nvidia_library(blamed_in(load)).has(traits);
}

bool is_about_driver(const FailedLoad& load) {
  return file_name(load.name).starts_with("libcuda.so") || file_name(blamed_in(load)).starts_with("libcuda.so");
}

bool is_about_cuda(const FailedLoad& load) { return is_about_driver(load) || is_about(load, NvidiaLibrary::toolkit); }

// Programs look for optional libraries and plug-ins all the time. A library that is simply absent counts only if it is
// one of CUDA's own, or was asked for by name just before the job failed.
bool is_probe(const FailedLoad& load, bool was_the_last_of_all) {
  const bool is_absent = !contains(load.name, "/") ? blamed_in(load) == load.name : !sys::exists(load.name);
  const bool lacks_add_on =
      !contains(blamed_in(load), "/") && is_about(load, NvidiaLibrary::add_on | NvidiaLibrary::driver);
  const bool is_wanted = is_about(load, NvidiaLibrary::toolkit) || (was_the_last_of_all && !contains(load.name, "/"));
  return lacks_add_on || (is_absent && !is_wanted);
}

bool was_given_gpu(const FailedStart& start) {
  // WSL 2 has its node for any maker's GPU.
  const bool has_gpu = start.machine.usable_gpus > 0 && start.machine.platform != sys::Platform::wsl;
  return (has_gpu || !start.launcher.gpus_granted.empty()) && start.selection() != sys::Selection::hidden;
}

// Some of the toolkit's stubs have no _init, so no hook saw the driver load, or saw it in time. A real driver must not
// be called now that its destructors have run.
std::optional<std::string> unseen_stub() {
  const driver::Status status = driver::status();
  if (!status.path.empty() && (!status.loaded_first() || status.needs_nodes)) return std::nullopt;
  void* library = dlopen(driver_name, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return std::nullopt;
  auto* const ask = reinterpret_cast<driver::abi::cuDriverGetVersion*>(dlsym(library, "cuDriverGetVersion"));
  int version = 0;
  link_map* map = nullptr;
  const bool is_stub =
      ask != nullptr && ask(&version) == driver::stub_library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0;
  return is_stub ? std::optional(sys::tidy(map->l_name)) : std::nullopt;
}

// Whether LD_LIBRARY_PATH has given the job a library of which one of its packages has its own copy.
bool shadows_own_copy(const std::string& path, const std::vector<std::string>& loaded) {
  const std::string home(directory_name(path));
  const auto is_home = [&](std::string_view entry) { return sys::real_path(std::string(entry)) == home; };
  if (std::ranges::none_of(split(environment("LD_LIBRARY_PATH"), ":;"), is_home)) return false;
  return std::ranges::any_of(loaded, [&](const std::string& other) {
    const size_t site = other.rfind("-packages/");
    const std::string wheel =
        cat(other.substr(0, site), "-packages/nvidia/", main_stem_of(nvidia_soname(path).family), "/lib");
    const auto has_copy = [&](std::string_view folder) {
      return folder != home && sys::exists(cat(folder, '/', soname_of(path)));
    };
    return has_copy(directory_name(other)) || (site != other.npos && has_copy(wheel));
  });
}

bool may_have_older_family(const std::vector<std::string>& loaded, bool has_used_gpu) {
  return std::ranges::any_of(loaded, [&](const std::string& path) {
    // Frameworks refuse an older cuDNN only at its first use. The others have shown by then that they work.
    return is_in_checked_family(path) && (!has_used_gpu || is_main_cudnn(path)) && shadows_own_copy(path, loaded);
  });
}

std::vector<std::string> loaded_paths() {
  std::vector<std::string> paths;
  for (const loader::Mapping& file : loader::loaded_files()) {
    if (contains(file.name, "/")) paths.push_back(file.path());
  }
  return paths;
}

void ask_about(Outcome outcome, std::vector<FailedLoad> loads) {
  LibraryTrouble trouble{outcome, loader::Mapping().path(), program_invocation_name, loader::original_paths(), {}};
  trouble.failed_loads = std::move(loads);
  explainer::Answers answers = explainer::ask({{"", facts_of(trouble)}});
  if (answers.failure) return;  // nothing has been shown to be wrong
  for (Finding& finding : answers.findings[0]) journal::record(std::move(finding));
}

// Returns whether the driver is the cause.
bool judge_driver(const FailedStart& start, bool has_failed, bool is_missing) {
  const Severity severity = has_failed ? Severity::error : Severity::warning;
  if (const auto stub = has_failed || was_given_gpu(start) ? unseen_stub() : std::nullopt) {
    FailedStart failure = start;
    failure.call.driver_file = *stub;
    if (!journal::has("stub-driver")) journal::record(stub_driver(*stub, severity), facts_of_failure(failure));
    return true;
  }
  auto absent = is_missing && was_given_gpu(start) ? find_driver_absent() : std::nullopt;
  if (absent) journal::record(no_driver(*absent, severity, /*was_given_gpu=*/true), facts_of(*absent));
  return absent.has_value();
}

}  // namespace

void judge_outcome(bool has_failed) {
  const bool has_used_gpu = !driver::activity().devices_used.empty() || driver::initialised_before_fork();
  if (!has_failed && (has_used_gpu || !any_attempt(is_about_cuda))) return;
  if (journal::has_told_of_failure()) return;
  sys::refresh_environment();
  const bool asked_for_driver = any_attempt(is_about_driver);
  const bool asked_for_cuda = any_attempt(is_about_cuda);
  std::vector<FailedLoad> loads = failed_loads();

  bool has_gpu = has_used_gpu;
  if (asked_for_cuda && !has_used_gpu) {
    const FailedStart start = with_surroundings({"cuInit", driver::Stage::init, driver::stub_library});
    if (asked_for_driver && judge_driver(start, has_failed, std::ranges::any_of(loads, is_about_driver))) return;
    has_gpu = was_given_gpu(start);
  }
  for (FailedLoad& load : loads) {
    load.was_last = load.was_last && has_failed;
    load.is_needed = has_gpu && is_about(load, NvidiaLibrary::toolkit) && (load.was_last || !has_used_gpu);
  }
  const std::string last = loads.empty() || has_used_gpu ? "" : loads[0].name;
  std::erase_if(loads, [&](const FailedLoad& load) {
    return !load.is_needed && (!load.was_last || is_probe(load, load.name == last));
  });
  const bool failed_after_starting_cuda = has_failed && driver::initialised_in() != 0;
  if (loads.empty() && !(failed_after_starting_cuda && may_have_older_family(loaded_paths(), has_used_gpu))) return;
  ask_about(!has_failed    ? Outcome::ran_without_gpu
            : has_used_gpu ? Outcome::failed_after_gpu_work
                           : Outcome::failed,
            std::move(loads));
}

void tell_of_missing_part(FailedLoad part) {
  part.was_last = part.is_needed = true;
  ask_about(Outcome::failed, {std::move(part)});
}

}  // namespace gpushim::guards
