#include "commands/heal/plan.h"

#include <set>

#include "base/files.h"
#include "commands/heal/faults.h"
#include "commands/load/libraries.h"
#include "explain/libraries/cuda_major.h"
#include "model/cxx_runtime.h"
#include "model/driver_files.h"
#include "model/loads/refusal.h"
#include "model/loads/rivals.h"
#include "model/nvidia_libraries.h"
#include "packages/real_disk.h"
#include "packages/trust.h"

namespace gpushim::commands::heal {
namespace {

// Empty for a library that stands alone.
std::string family_of(std::string_view name) { return is_driver_library(name) ? "driver" : nvidia_soname(name).family; }

// Dependencies come before their users. A substitute that is opened alone gets no DT_RPATH from the rest of the load,
// so what it needs is opened by path as well.
void add_in_order(const std::vector<loads::Step>& steps, const loads::Step& step, std::set<std::string>& seen,
                  Paths& order) {
  if (!step.is_new() || !seen.insert(step.file.path).second) return;
  for (const loads::Step& other : steps) {
    if (step.file.needs(other.name) || step.file.needs(other.soname())) add_in_order(steps, other, seen, order);
  }
  order.push_back(step.file.path);
}

// Spelt as the rivals in them are.
Paths real_sites_of(const loads::Process& process) {
  Paths sites = loads::sites_of(process);
  for (std::string& site : sites) site = sys::real_path(site);
  return sites;
}

class Planner {
 public:
  Planner(Context& context, const loads::Opening& opening, double trial_seconds)
      : opening_(opening), trials_(context, disk_, trial_seconds) {}

  Plan plan() && {
    const Paths loaders_own = scene_.new_files();
    while (const auto fault = first_fault(scene_, trials_)) {
      std::string cure;
      if (const Error obstacle = choose(*fault, cure)) {
        if (!fault->is_only_a_risk) return refused(*fault, *obstacle);
        scene_.left_alone.push_back(fault->step.name);
        continue;
      }
      repairs_.emplace_back(*fault, cure);
      substitute(fault->step, cure);
      // A libstdc++ that goes ahead of a static copy is no step of the load, and is sought last.
      if (!is_step(fault->step.name)) break;
    }
    if (repairs_.empty()) return {};
    const Fault& first = repairs_[0].first;
    if (scene_.steps.empty()) return refused(first, "a run path holds $LIB or $PLATFORM, which gpushim cannot follow");
    if (const Error fault = remaining_fault(scene_, substitutes_)) return refused(first, *fault);
    if (const Error fault = opening_.name.empty() ? fault_of_preloads() : Error()) return refused(first, *fault);
    for (const std::string& file : scene_.new_files()) {
      const Error writer = std::ranges::count(loaders_own, file) == 0 ? sys::other_writer_of(sys::tidy(file)) : Error();
      if (writer) return refused(first, *writer);
    }
    // The plan reaches the job as JSON.
    const std::string garbled =
        first_of(files_to_open(), [](const std::string& file) { return valid_utf8(file) != file; });
    if (!garbled.empty()) return refused(first, cat("the path ", garbled, " is not UTF-8"));

    Plan plan;
    for (const loads::Step& step : scene_.steps) {
      if (step.source == loads::Step::Source::substitute) plan.substitutes[step.name] = step.file.path;
    }
    for (const auto& [fault, cure] : repairs_) plan.repairs.push_back(describe(fault, cure));
    plan.repairs[0].details.push_back({"opened", files_to_open()});
    if (const auto& [last, cure] = repairs_.back(); !is_step(last.step.name)) {
      plan.substitutes[last.step.name] = cure;
      plan.repairs[0].details.push_back({"opened_globally", cure});
    }
    return plan;
  }

 private:
  [[nodiscard]] bool is_step(const std::string& name) const {
    return std::ranges::count(scene_.steps, name, &loads::Step::name) != 0;
  }

  [[nodiscard]] Paths cuda_in_use(const Fault& fault) const {
    if (Paths majors = rules::cuda_majors_of(disk_, fault.step.user); !majors.empty()) return majors;
    Paths names = scene_.all_files();
    for (const loads::Step& step : scene_.steps) {
      if (step.name != opening_.name) names.push_back(step.name);  // which may be a probe for one release of several
    }
    if (Paths majors = rules::cuda_majors_among(names); !majors.empty()) return majors;
    return scene_.steps[0].is_new() && contains(opening_.name, "/") ? rules::cuda_majors_of(disk_, opening_.name)
                                                                    : Paths();
  }

  // Scripts try a library under one major version after another. Returns a neighbour that the loader would find.
  [[nodiscard]] std::string other_release_of(const Fault& fault) const {
    const std::string& name = fault.step.name;
    std::string_view digits = major_version_of(name);
    const std::string stem = name.substr(0, name.size() - digits.size());
    const auto major = take_number(digits);
    if (!major || name != opening_.name || !fault.step.file.path.empty() || !opens_for_others(fault.user)) return "";
    return first_of({cat(stem, *major - 1), cat(stem, *major + 1)}, [&](const std::string& other) {
      const auto steps = loads::walk({opening_.process, other, opening_.caller});
      return steps.empty() || steps[0].is_new();
    });
  }

  [[nodiscard]] Error obstacle_to(const Fault& fault, const std::string& cure) const {
    const loads::Links* holder = opening_.process.holder_of(fault.step.soname());
    if (holder != nullptr && disk_.real_path(holder->path) != disk_.real_path(cure))
      return cat(holder->path, " is loaded already, and a second copy would not replace it");
    if (loads::kind_of(fault.step.name) == loads::Kind::cuda) {
      const Paths its = rules::cuda_majors_of(disk_, cure), wanted = cuda_in_use(fault);
      if (!its.empty() && !wanted.empty() && std::ranges::count(wanted, its[0]) == 0)
        return cat(cure, " is for CUDA ", its[0], ", and CUDA ", join(wanted, " and "), " is in use");
      if (const std::string other = wanted.empty() ? other_release_of(fault) : ""; !other.empty())
        return cat("the loader would find ", other, ", and nothing tells which release the program is for");
    }
    if (opening_.name.empty() && cure.find_first_of(" :$") != cure.npos) return cat("LD_PRELOAD cannot hold ", cure);
    return sys::other_writer_of(cure);
  }

  Error choose(const Fault& fault, std::string& cure) const {
    Paths allowed = fault.cures;
    std::erase_if(allowed, [&](const std::string& each) { return obstacle_to(fault, each).has_value(); });
    if (allowed.empty()) return obstacle_to(fault, fault.cures[0]);
    cure = allowed[0];
    const auto is_users_own = [&](const std::string& directory) {
      return disk_.real_path(directory) == disk_.home_of(cure);
    };
    const std::string site = disk_.site_of(cure);
    const bool is_one_of_two = allowed.size() > 1 && !site.empty() && disk_.site_of(allowed[1]) == site &&
                               disk_.home_of(cure) != disk_.home_of(fault.user) &&
                               std::ranges::none_of(fault.step.own_directories, is_users_own);
    return is_one_of_two ? Error(cat("nothing tells whether ", cure, " or ", allowed[1], " is meant")) : Error();
  }

  // The rest of its family comes from the same place.
  void substitute(const loads::Step& step, const std::string& cure) {
    substitutes_[step.name] = cure;
    scene_.was_given_own_cuda |= step.file.path.empty() && nvidia_soname(step.name).has(NvidiaLibrary::toolkit);
    const std::string family = family_of(step.name), home = disk_.home_of(cure);
    for (const std::string& name : family.empty() ? Paths() : disk_.names_in(home)) {
      if (family_of(name) != family || name != soname_of(name)) continue;
      const std::string file = cat(home, '/', name);
      if (sys::driver_version_of(file) == sys::driver_version_of(cure)) substitutes_.emplace(name, file);
    }
    scene_.steps = loads::walk(opening_, substitutes_);
  }

  // A preload gets no DT_RPATH from the library that needs it.
  [[nodiscard]] Error fault_of_preloads() const {
    loads::Opening start = opening_;
    for (const loads::Step& step : scene_.steps) {
      if (step.source == loads::Step::Source::substitute) start.process.loaded.push_back(step.file);
    }
    for (const loads::Step& step : loads::walk(start)) {
      if (step.file.path.empty()) return cat("as a preload, ", file_name(step.user), " would not find ", step.name);
    }
    return {};
  }

  [[nodiscard]] Paths files_to_open() const {
    Paths order;
    std::set<std::string> seen;
    for (const loads::Step& step : scene_.steps) {
      if (step.source == loads::Step::Source::substitute) add_in_order(scene_.steps, step, seen, order);
    }
    return order;
  }

  [[nodiscard]] bool would_win_without(const std::string& entry, const Fault& fault, const std::string& cure) const {
    loads::Opening changed = opening_;
    std::erase_if(changed.process.library_path,
                  [&](const auto& each) { return disk_.real_path(each) == disk_.real_path(entry); });
    return std::ranges::any_of(loads::walk(changed), [&](const loads::Step& step) {
      return step.name == fault.step.name && disk_.real_path(step.file.path) == disk_.real_path(cure);
    });
  }

  [[nodiscard]] std::string lasting_fix(const Fault& fault, const std::string& cure) const {
    using enum loads::Step::Source;
    const loads::Step& step = fault.step;
    const std::string home(directory_name(cure)), entry(directory_name(step.file.path));
    if (step.source == library_path && would_win_without(entry, fault, cure))
      return cat("remove ", entry, " from LD_LIBRARY_PATH");
    if (file_name(cure) != step.soname())
      return cat("run `ldconfig ", home, "` as root, to link ", step.soname(), " to that file");
    if (step.name != step.soname()) return cat("remove ", step.file.path, ", or have the program open ", step.soname());
    // A directory with a libstdc++ has much else that the job should not get.
    if (step.name == cxx_runtime::shared_name || step.source == run_path || step.source == hosts_run_path)
      return "start the program with LD_PRELOAD=" + cure;
    return step.source == library_path ? cat("put ", home, " first in LD_LIBRARY_PATH")
                                       : cat("add ", home, " to LD_LIBRARY_PATH");
  }

  [[nodiscard]] Fields details_of(const Fault& fault) const {
    const std::string user = opens_for_others(fault.user) ? "" : sys::tidy(fault.user);
    return {{"file", unless_empty(user)},
            {"package", disk_.site_of(user).empty() ? std::nullopt : disk_.package_of(user)},
            {"library", fault.step.name},
            {"why", fault.why}};
  }

  [[nodiscard]] Finding describe(const Fault& fault, const std::string& cure) const {
    const loads::Step& step = fault.step;
    const std::string wrong = step.file.path.empty() ? "" : sys::tidy(step.file.path);
    Finding finding{"library-healed", Severity::warning,
                    cat(step.name, " was loaded from ", directory_name(cure),
                        !wrong.empty()       ? cat(", and not from ", directory_name(wrong))
                        : is_step(step.name) ? ", which is not on the library path"
                                             : cat(", ahead of the copy in ", file_name(fault.user))),
                    lasting_fix(fault, cure), details_of(fault)};
    finding.details.insert(finding.details.end(), {{"winner", cure}, {"loser", unless_empty(wrong)}});
    // The parts that cuDNN and the driver open later belong to the same repair.
    const std::string family = family_of(step.name);
    finding.cause = cat(family.empty() ? step.name : family, '\n', directory_name(cure), '\n', directory_name(wrong));
    return finding;
  }

  [[nodiscard]] Plan refused(const Fault& fault, const std::string& obstacle) const {
    Finding note = loads::not_healed(fault.step.name, fault.step.file.path.empty(), obstacle);
    for (const Field& detail : details_of(fault)) set_field(note.details, detail);
    return {{}, {}, note};
  }

  const loads::Opening& opening_;
  sys::RealDisk disk_{real_sites_of(opening_.process)};
  DriverTrials trials_;
  Scene scene_{disk_, opening_, loads::walk(opening_), opening_.process.was_given_own_cuda};
  loads::Substitutes substitutes_;
  std::vector<std::pair<Fault, std::string>> repairs_;  // each with its cure
};

}  // namespace

Plan plan_for(Context& context, const loads::Opening& opening, double trial_seconds) {
  return Planner(context, opening, trial_seconds).plan();
}

}  // namespace gpushim::commands::heal
