#include "commands/heal/faults.h"

#include <cstring>

#include "explain/libraries/mixed_libraries.h"
#include "explain/libraries/unmet.h"
#include "model/cxx_runtime.h"
#include "model/driver_files.h"
#include "model/loads/rivals.h"
#include "model/nvidia_libraries.h"
#include "packages/library_file.h"

namespace gpushim::commands::heal {
namespace {

using loads::Kind;
using loads::Step;
using Source = Step::Source;

// Those of its rivals that the loader would take for that name, once they are loaded, but for the toolkit's stubs.
Paths usable_rivals(const Scene& scene, const Step& step) {
  if (std::ranges::count(scene.left_alone, step.name) != 0) return {};
  Paths rivals = loads::rivals_of(scene.opening.process, step);
  std::erase_if(rivals, [&](const std::string& rival) {
    const auto links = loads::read_links(rival);
    return !links || links->soname != step.soname() || contains(scene.disk.real_path(rival), "/stubs/");
  });
  return rivals;
}

template <class Test>
std::optional<Fault> fault_of(const Step& step, std::string why, Paths rivals, Test is_cure) {
  std::erase_if(rivals, [&](const std::string& rival) { return !is_cure(rival); });
  if (rivals.empty()) return std::nullopt;
  return Fault{step, step.user, std::move(why), std::move(rivals)};
}

std::optional<Fault> fault_of(const Step& step, std::string why, Paths cures) {
  return fault_of(step, std::move(why), std::move(cures), [](const std::string& /*cure*/) { return true; });
}

std::optional<Fault> as_risk(std::optional<Fault> fault) {
  if (fault) fault->is_only_a_risk = true;
  return fault;
}

rules::Demand demand_on(const Scene& scene, const Step& step) {
  Paths others = scene.all_files();
  std::erase(others, step.file.path);
  return {scene.disk, step.name, scene.new_files(), others};
}

std::optional<Fault> lacking(const Scene& scene, const Step& step, const Paths& rivals) {
  const rules::Demand demand = demand_on(scene, step);
  std::optional<rules::Unmet> unmet;
  auto fault = fault_of(step, "", rivals, [&](const std::string& rival) {
    const auto lack = demand.unmet_by(step.file.path, rival);
    if (!lack || demand.unmet_by(rival, step.file.path)) return false;
    if (!unmet) unmet = lack;
    return true;
  });
  if (!fault) return std::nullopt;
  fault->user = unmet->user;
  fault->why = cat("the loader's choice lacks ", demangle(unmet->what), ", which ", file_name(unmet->user), " needs");
  return fault;
}

std::optional<Fault> missing(const Scene& scene, const Step& step, const Paths& rivals) {
  const rules::Demand demand = demand_on(scene, step);
  const std::string why = "the loader would find no copy";
  auto whole = fault_of(step, why, rivals, [&](const std::string& rival) { return !demand.unmet_by(rival, ""); });
  // Without one, remaining_fault() says what the others lack.
  return whole ? whole : fault_of(step, why, rivals);
}

std::optional<Fault> wrong_driver(const Step& step, const Paths& rivals, DriverTrials& trials) {
  const Error why = step.source == Source::nowhere ? "the loader would find no copy" : trials.fault_of(step.file.path);
  const std::string cure = why ? trials.best_of(rivals) : "";
  return cure.empty() ? std::nullopt : fault_of(step, *why, {cure});
}

std::optional<Fault> other_drivers_part(const Scene& scene, const Step& step, const Paths& rivals) {
  const std::string driver = scene.opening.process.holder_of("libcuda.so.1")->path;
  const std::string wanted = sys::driver_version_of(driver), got = sys::driver_version_of(step.file.path);
  // NVML has to match the kernel module, whichever libcuda is in use.
  if (step.name.starts_with("libnvidia-ml.") && !got.empty() && got == sys::read_machine().module_version)
    return std::nullopt;
  const std::string beside = cat(directory_name(step.file.path), "/libcuda.so.1");
  const bool is_anothers =
      !wanted.empty() && !got.empty()
          ? wanted != got
          : scene.disk.exists(beside) && scene.disk.real_path(beside) != scene.disk.real_path(driver);
  return fault_of(step, "the loader's choice belongs to another driver than the libcuda in use", rivals,
                  [&](const std::string& rival) { return is_anothers && sys::driver_version_of(rival) == wanted; });
}

// cuDNN opens its parts only as it needs them, and by then it is too late to take another libcudnn.
std::optional<Fault> incomplete_cudnn(const Scene& scene, const Step& main, const Paths& rivals) {
  loads::Opening later{scene.opening.process, "", main.file.path};
  for (const Step& step : scene.steps) {
    if (step.is_new()) later.process.loaded.push_back(step.file);
  }
  Paths found, lost;
  for (const std::string& part : rules::cudnn_parts_beside(scene.disk, rivals[0])) {
    later.name = part;
    const auto steps = loads::walk(later);
    (steps.empty() || steps[0].is_new() ? found : lost).push_back(part);
  }
  const std::string part =
      first_of(lost, [](const auto& name) { return nvidia_soname(name).has(NvidiaLibrary::essential); });
  if (part.empty() || is_jit_edition(found)) return std::nullopt;
  return fault_of(main, cat("the loader's choice lacks its part ", part), {rivals[0]});
}

std::optional<Fault> wrong_cuda(const Scene& scene, const Step& step, const Paths& rivals) {
  if (auto fault = lacking(scene, step, rivals)) return fault;
  if (step.source == Source::loaded) return std::nullopt;
  const loads::Links* sibling = loads::loaded_sibling(scene.opening.process, step.soname());
  if (sibling != nullptr && scene.disk.home_of(sibling->path) == scene.disk.home_of(rivals[0]) &&
      !rules::are_one_build(scene.disk, rivals[0], step.file.path)) {
    return fault_of(step, cat("the loader's choice is of another cuDNN than ", sibling->path), {rivals[0]});
  }
  // Sites replace add-ons such as NCCL on purpose.
  if (scene.was_given_own_cuda && step.source == Source::system &&
      nvidia_soname(step.name).has(NvidiaLibrary::toolkit)) {
    const rules::Demand demand = demand_on(scene, step);
    return as_risk(fault_of(step,
                            "the job's other CUDA libraries are its environment's, and the system's may not fit them",
                            rivals, [&](const std::string& rival) { return !demand.unmet_by(rival, step.file.path); }));
  }
  return is_main_cudnn(step.name) ? incomplete_cudnn(scene, step, rivals) : std::nullopt;
}

std::optional<Fault> fault_in(const Scene& scene, const Step& step, DriverTrials& trials) {
  const Kind kind = loads::kind_of(step.name);
  if (step.source == Source::loaded && kind != Kind::cuda && kind != Kind::libstdcxx) return std::nullopt;
  const Paths rivals = usable_rivals(scene, step);
  if (rivals.empty()) return std::nullopt;
  if (kind == Kind::driver) return wrong_driver(step, rivals, trials);
  if (step.source == Source::nowhere) return missing(scene, step, rivals);
  return kind == Kind::part_of_driver ? other_drivers_part(scene, step, rivals)
         : kind == Kind::libstdcxx    ? lacking(scene, step, rivals)
                                      : wrong_cuda(scene, step, rivals);
}

// By the rules for mixed-libraries. A whole older cuBLAS is left, since few programs refuse one.
std::optional<Fault> wrong_family(const Scene& scene) {
  const Paths files = scene.all_files();
  std::vector<Finding> conflicts = rules::find_mixed_libraries(scene.disk, files, Severity::error);
  for (Finding& older : rules::find_older_families(scene.disk, files)) {
    if (older.detail("family") == "cuDNN") conflicts.push_back(std::move(older));
  }
  for (const Finding& conflict : conflicts) {
    const std::string winner = conflict.detail("winner"), loser = conflict.detail("loser");
    const auto step = std::ranges::find_if(scene.steps, [&](const Step& each) {
      return each.file.path == winner && each.is_new() && each.source != Source::its_path &&
             each.source != Source::substitute;
    });
    if (step == scene.steps.end() || loser.empty() || !conflict.detail("symbol").empty()) continue;
    return Fault{*step, conflict.detail("file"), "left alone, " + conflict.summary, {loser}};
  }
  return std::nullopt;
}

// The shared libstdc++ goes first, and so wins every binding. That does nothing for a deep-bound library, and
// does harm once another copy is in the process.
std::optional<Fault> exported_libstdcxx(const Scene& scene) {
  const std::string shared(cxx_runtime::shared_name);
  if (scene.opening.is_deep_bound || std::ranges::count(scene.steps, shared, &Step::name) != 0) return std::nullopt;
  for (const Step& copy : scene.steps) {
    if (!copy.file.may_export_libstdcxx || !sys::LibraryFile(copy.file.path).exports_libstdcxx()) continue;
    const auto came_first = [](const loads::Links& file) { return sys::LibraryFile(file.path).exports_libstdcxx(); };
    if (std::ranges::any_of(scene.opening.process.loaded, came_first)) break;
    const Step step{shared, copy.file.path, copy.own_directories};
    Paths rivals = usable_rivals(scene, step);
    // Only the newest will do, since it has to serve all that is loaded later.
    const auto versions = [&](const std::string& rival) { return scene.disk.library(rival).versions.size(); };
    size_t most = 0;
    for (const std::string& rival : rivals) most = std::max(most, versions(rival));
    std::erase_if(rivals, [&](const std::string& rival) { return versions(rival) < most; });
    return as_risk(fault_of(
        step, cat(file_name(step.user), " exports a static libstdc++, which would replace a part of it"), rivals));
  }
  return std::nullopt;
}

}  // namespace

Paths Scene::new_files() const {
  Paths files;
  // A program's own imports count, and it is not loaded yet.
  for (const loads::Links& file : opening.process.loaded) {
    if (opening.name.empty()) files.push_back(file.path);
  }
  for (const Step& step : steps) {
    if (step.is_new()) files.push_back(step.file.path);
  }
  return files;
}

Paths Scene::all_files() const {
  Paths files;
  for (const loads::Links& file : opening.process.loaded) files.push_back(file.path);
  for (const std::string& file : new_files()) add_once(files, file);
  return files;
}

std::optional<Fault> first_fault(const Scene& scene, DriverTrials& trials) {
  // What is missing comes first, since a copy may seem to lack a function that the missing one has.
  for (const bool is_missing : {true, false}) {
    for (const Step& step : scene.steps) {
      if ((step.source == Source::nowhere) != is_missing) continue;
      if (auto fault = fault_in(scene, step, trials)) return fault;
    }
  }
  const auto is_in_family = [](const Step& step) { return step.is_new() && is_in_checked_family(step.name); };
  if (auto fault = std::ranges::any_of(scene.steps, is_in_family) ? wrong_family(scene) : std::nullopt) return fault;
  return exported_libstdcxx(scene);
}

Error remaining_fault(const Scene& scene, const loads::Substitutes& substitutes) {
  Paths families;
  for (const Step& step : scene.steps) {
    if (step.source == Source::nowhere) return cat("the load would still fail, for want of ", step.name);
  }
  for (const Step& step : scene.steps) {
    if (!substitutes.contains(step.name)) continue;
    families.emplace_back(nvidia_soname(step.name).family);
    if (const auto unmet = demand_on(scene, step).unmet_by(step.file.path, ""))
      return cat(step.file.path, " lacks ", demangle(unmet->what), ", which ", file_name(unmet->user), " needs");
  }
  if (std::ranges::all_of(families, &std::string::empty)) return {};
  for (const Finding& conflict : rules::find_mixed_libraries(scene.disk, scene.all_files(), Severity::error)) {
    if (std::ranges::count(families, conflict.detail("family")) != 0) return "with that copy, " + conflict.summary;
  }
  return {};
}

}  // namespace gpushim::commands::heal
