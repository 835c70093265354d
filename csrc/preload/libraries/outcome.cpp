#include "preload/libraries/outcome.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cerrno>

#include "base/environment_copy.h"
#include "base/files.h"
#include "base/text.h"
#include "model/nvidia_libraries.h"
#include "preload/driver/state.h"
#include "preload/explainer/client.h"
#include "preload/journal/journal.h"
#include "preload/libraries/attempts.h"
#include "preload/libraries/opening.h"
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

// Whether LD_LIBRARY_PATH has given the job a cuDNN or cuBLAS of which a loaded library has another on its run path.
// The explainer compares their releases.
bool may_have_older_family(const loads::Process& process, bool has_used_gpu) {
  return std::ranges::any_of(process.loaded, [&](const loads::Links& main) {
    // Frameworks refuse an older cuDNN only at its first use. cuBLAS has shown by then that it works.
    if (!is_judged_by_release(main.path) || (has_used_gpu && !is_main_cudnn(main.path))) return false;
    const std::string home = sys::home_of(main.path);
    const auto is_home = [&](const std::string& directory) { return sys::real_path(directory) == home; };
    const auto has_other = [&](const std::string& directory) {
      return sys::exists(cat(directory, '/', soname_of(main.path))) && !is_home(directory);
    };
    return std::ranges::any_of(process.library_path, is_home) &&
           std::ranges::any_of(process.loaded, [&](const auto& user) {
             return std::ranges::any_of(user.rpath, has_other) || std::ranges::any_of(user.runpath, has_other);
           });
  });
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
  bool is_suspect = !loads.empty();
  if (!is_suspect && has_failed && driver::initialised_in() != 0)
    with_opening([&](const auto& opening) { is_suspect = may_have_older_family(opening.process, has_used_gpu); });
  if (!is_suspect) return;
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
