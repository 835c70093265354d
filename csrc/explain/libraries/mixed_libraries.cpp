// A family, such as cuDNN, is in conflict when:
//   - a library imports one of its functions that the chosen copy lacks; or
//   - its main library and one of its parts are from different releases.
// A second install on the path is no conflict. Whole families may differ from each other, and a newer nvJitLink or NCCL
// serves a library that was built for an older one.
//
// A whole cuDNN or cuBLAS is too old when a path entry puts it in place of a later release on its user's run path.
// Frameworks compare the release with the one that they were built for.

#include "explain/libraries/mixed_libraries.h"

#include <cstring>
#include <map>
#include <set>

#include "explain/libraries/overwritten.h"
#include "model/nvidia_libraries.h"

namespace gpushim::rules {
namespace {

bool is_part(std::string_view path) { return nvidia_soname(path).has(NvidiaLibrary::part); }

struct Conflict {
  std::string user;    // the library that gets the wrong copy
  std::string winner;  // that copy
  std::string loser;   // empty when no better copy is known
  std::string symbol;  // empty when only the releases differ
  bool certain = true;
};

// One family's files in one process.
class Family {
 public:
  Family(const Disk& disk, std::span<const std::string> files, std::string name, Paths members)
      : disk_(disk), files_(files), name_(std::move(name)), members_(std::move(members)) {
    std::ranges::sort(members_);
  }

  [[nodiscard]] std::vector<Conflict> conflicts() const {
    std::vector<Conflict> found;
    find_unmet_imports(found);
    find_mixed_releases(found);
    return found;
  }

  [[nodiscard]] std::optional<Conflict> shadowed_newer_copy() const {
    for (const std::string& winner : members_) {
      if (!is_judged_by_release(winner) || disk_.route_to(winner, files_).variable.empty()) continue;
      // Some users open it by name, so any library's run path counts. Those that link it are named first.
      Paths users(files_.begin(), files_.end());
      std::stable_partition(users.begin(), users.end(),
                            [&](const auto& path) { return disk_.library(path).needs(soname_of(winner)); });
      for (const std::string& user : users) {
        const std::string own = own_copy(user, soname_of(winner));
        if (!own.empty() && !is_loaded(own) && is_older(winner, own) && conflicts().empty())
          return Conflict{user, winner, own, ""};
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] Finding describe(const Conflict& conflict, Severity severity) const {
    const auto& [user, winner, loser, symbol, certain] = conflict;
    const Route route = disk_.route_to(winner, files_);
    Finding finding{"mixed-libraries",
                    severity,
                    summary_of(conflict),
                    fix_for(conflict, route),
                    {{"file", user},
                     {"package", disk_.package_of(user)},
                     {"family", name_},
                     {"symbol", unless_empty(demangle(symbol))},
                     {"winner", winner},
                     {"winner_release", unless_empty(release_of(winner))},
                     {"loser", unless_empty(loser)},
                     {"loser_release", loser.empty() ? Value() : unless_empty(release_of(loser))},
                     {"why", "the winner came through " + route.text},
                     {"path_entry", unless_empty(route.entry)}},
                    cat(name_, '\n', disk_.home_of(winner))};
    // If there is no better copy anywhere, another wheel may have overwritten it.
    if (const auto overwrite =
            !symbol.empty() && loser.empty() ? overwrite_behind(disk_, winner, user) : std::nullopt) {
      finding.summary = cat(file_name(user), " needs another ", name_, " release: ", overwrite->event());
      finding.help = overwrite->help();
      for (const Field& detail : overwrite->details()) set_field(finding.details, detail);
    }
    return finding;
  }

 private:
  // "9.1.0", from the file's full name, its package or its code. Empty when none tells.
  [[nodiscard]] std::string release_of(const std::string& path) const {
    const std::string real = disk_.real_path(path);
    const std::string_view name = file_name(real);
    auto numbers = split(name.substr(std::min(name.find(".so."), name.size())), ".so");
    std::string package;
    if (numbers.size() < 3) {
      package = lower(disk_.package_of(path).value_or(""));
      // A framework that bundles the file has its own version.
      if (!contains(package, lower(name_))) return release_in_code(path);
      numbers = split(std::string_view(package).substr(package.rfind(' ') + 1), ".");
    }
    numbers.resize(std::min<size_t>(numbers.size(), 3));
    return join(numbers, ".");
  }

  // cuDNN 8.3.2 calls itself 8302, and 9.1.0 calls itself 90100.
  [[nodiscard]] std::string release_in_code(const std::string& path) const {
    const uint32_t number = disk_.constant_returned_by(path, "cudnnGetVersion").value_or(0);
    const uint32_t scale = number < 10000 ? 1000 : 10000;
    if (cat(number / scale) != major_version_of(path)) return {};
    return cat(number / scale, '.', number % scale / 100, '.', number % 100);
  }

  // Patch releases are interchangeable.
  [[nodiscard]] bool is_older(const std::string& path, const std::string& other) const {
    const auto without_patch = [](const std::string& release) { return release.substr(0, release.rfind('.')); };
    const std::string first = without_patch(release_of(path)), second = without_patch(release_of(other));
    return !first.empty() && !second.empty() && strverscmp(first.c_str(), second.c_str()) < 0;
  }

  [[nodiscard]] bool is_loaded(const std::string& path) const {
    return std::ranges::any_of(members_,
                               [&](const auto& each) { return disk_.real_path(each) == disk_.real_path(path); });
  }

  // The copy that `user` would get by its run path, or empty.
  [[nodiscard]] std::string own_copy(const std::string& user, std::string_view name) const {
    for (const std::string& directory : disk_.library(user).run_directories) {
      if (disk_.exists(cat(directory, '/', name))) return cat(directory, '/', name);
    }
    return {};
  }

  [[nodiscard]] std::string summary_of(const Conflict& conflict) const {
    const std::string_view user = file_name(conflict.user), winner = file_name(conflict.winner);
    if (!conflict.symbol.empty())
      return cat(user, " needs another ", name_, " release than the ", winner, " that it gets");
    if (!is_part(winner)) {
      return cat(user, " gets ", name_, ' ', release_of(conflict.winner), " from another install, in place of its own ",
                 release_of(conflict.loser));
    }
    const std::string release = release_of(conflict.user);
    return cat(user, release.empty() ? "" : cat(" (", release, ')'), " gets ", winner, " from another install, ",
               conflict.certain ? "" : "likely ", "of another ", name_, " release");
  }

  [[nodiscard]] std::string fix_for(const Conflict& conflict, const Route& route) const {
    if (conflict.loser.empty() && !conflict.symbol.empty()) {
      return cat("install the ", name_, " release that ", file_name(conflict.user), " was built for",
                 route.variable.empty() ? "" : cat(", in place of the one in ", route.entry));
    }
    if (!route.variable.empty()) return cat("remove ", route.entry, " from ", route.variable);
    if (!conflict.loser.empty()) return cat("put ", disk_.home_of(conflict.loser), " first in LD_LIBRARY_PATH");
    return cat("uninstall the ", name_, " in ", disk_.home_of(conflict.winner), ", or use it throughout");
  }

  // A copy with `symbol` in the install of `user`: on its run path, beside it, or in a neighbouring wheel of NVIDIA's.
  [[nodiscard]] std::string better_copy(const std::string& user, std::string_view name, std::string_view symbol) const {
    Paths directories = disk_.library(user).run_directories;
    const std::string home = disk_.home_of(user);
    directories.push_back(home);
    if (const std::string wheels(directory_name(directory_name(home))); file_name(wheels) == "nvidia") {
      for (const std::string& wheel : disk_.names_in(wheels)) directories.push_back(cat(wheels, '/', wheel, "/lib"));
    }
    for (const std::string& directory : directories) {
      if (disk_.defines(cat(directory, '/', name), symbol)) return cat(directory, '/', name);
    }
    return {};
  }

  // Of the members that `user` links, the one that should have had `symbol`.
  [[nodiscard]] std::optional<Conflict> blame(const std::string& user, const std::string& symbol,
                                              const Paths& linked) const {
    for (const std::string& winner : linked) {
      const std::string loser = better_copy(user, soname_of(winner), symbol);
      if (!loser.empty()) return Conflict{user, winner, loser, symbol};
    }
    // No copy has it, so only its prefix can show that the function is this family's.
    if (!symbol.substr(symbol.find_first_not_of('_')).starts_with(prefix_)) return std::nullopt;
    const auto from_elsewhere = std::ranges::find_if(
        linked, [&](const std::string& winner) { return disk_.home_of(winner) != disk_.home_of(user); });
    return Conflict{user, from_elsewhere != linked.end() ? *from_elsewhere : linked[0], "", symbol};
  }

  // The members that `user` links. None if one of them is not loaded, as that one may have any function.
  [[nodiscard]] Paths members_linked_by(const std::string& user) const {
    Paths linked;
    for (const std::string_view name : disk_.library(user).needed) {
      if (name_ != nvidia_soname(name).family) continue;
      const auto member = std::ranges::find(members_, name, soname_of);
      if (member == members_.end()) return {};
      linked.push_back(*member);
    }
    return linked;
  }

  void find_unmet_imports(std::vector<Conflict>& found) const {
    std::set<std::string_view> offered;
    for (const std::string& member : members_) {
      if (!disk_.library(member).is_readable) return;  // replaced since it was loaded, so nothing is known of it
      std::ranges::copy(disk_.exports(member), std::inserter(offered, offered.end()));
    }
    for (const std::string& user : files_) {
      const Paths linked = members_linked_by(user);
      for (const std::string_view symbol : linked.empty() ? Names() : disk_.imports(user)) {
        if (!contains(symbol, prefix_) || offered.contains(symbol)) continue;
        const auto conflict = blame(user, std::string(symbol), linked);
        // Any loaded library may supply it, such as a wrapper with "nccl" in its functions' names.
        const auto supplies = [&](const std::string& path) { return disk_.defines(path, symbol); };
        if (!conflict || std::ranges::any_of(files_, supplies)) continue;
        found.push_back(*conflict);
        break;
      }
    }
  }

  // Where the releases are not known, parts are later ones if they have all the functions of the main
  // library's own parts, and more.
  [[nodiscard]] bool is_later_part(const std::string& main, const std::string& part) const {
    if (!release_of(main).empty() && !release_of(part).empty()) return is_older(main, part);
    const auto functions_in = [&](const std::string& home) {
      std::set<std::string_view> functions;
      for (const std::string& name : cudnn_parts_beside(disk_, main)) {
        for (const std::string_view symbol : disk_.exports(cat(home, '/', name))) {
          if (symbol.starts_with(prefix_)) functions.insert(symbol);
        }
      }
      return functions;
    };
    const auto own = functions_in(disk_.home_of(main)), others = functions_in(disk_.home_of(part));
    return !own.empty() && others.size() > own.size() && std::ranges::includes(others, own);
  }

  // libcudnn.so.9 only forwards its calls, so a later install can supply the parts, provided that it supplies them all.
  [[nodiscard]] bool replaces_every_part(const std::string& main, const std::string& part) const {
    if (soname_of(main) != "libcudnn.so.9" || !is_later_part(main, part)) return false;
    const std::string home = disk_.home_of(part);
    const auto is_from_elsewhere = [&](const std::string& path) {
      return is_part(path) && disk_.home_of(path) != home;
    };
    if (std::ranges::any_of(members_, is_from_elsewhere)) return false;
    const Paths own = cudnn_parts_beside(disk_, main);
    return !own.empty() &&
           std::ranges::all_of(own, [&](const std::string& name) { return disk_.exists(cat(home, '/', name)); });
  }

  [[nodiscard]] std::optional<Conflict> compare(const std::string& main, const std::string& part) const {
    if (disk_.home_of(main) == disk_.home_of(part) || replaces_every_part(main, part)) return std::nullopt;
    std::string own = cat(disk_.home_of(main), '/', soname_of(part));
    if (!disk_.exists(own)) own.clear();
    if (!own.empty() && are_one_build(disk_, own, part)) return std::nullopt;
    const std::string wanted = release_of(main);
    const std::string got = release_of(part);
    const bool known = !wanted.empty() && !got.empty();
    // Without versions or a copy to compare, it may be one install that is spread over directories.
    if (known ? wanted == got : own.empty()) return std::nullopt;
    return Conflict{main, part, own, "", known};
  }

  void find_mixed_releases(std::vector<Conflict>& found) const {
    for (const std::string& main : members_) {
      for (const std::string& part : members_) {
        if (is_part(main) || !is_part(part) || major_version_of(main) != major_version_of(part)) continue;
        // Two whole sets may be loaded by path, and then each main library has a part that fits it.
        const auto fits = [&](const std::string& copy) {
          return soname_of(copy) == soname_of(part) && !compare(main, copy);
        };
        if (std::ranges::none_of(members_, fits)) found.push_back(*compare(main, part));
      }
    }
  }

  const Disk& disk_;
  std::span<const std::string> files_;
  std::string name_;
  Paths members_;
  std::string_view prefix_ = main_stem_of(name_);  // of its functions' names
};

std::vector<Family> families_in(const Disk& disk, std::span<const std::string> files) {
  std::map<std::string, Paths> members;
  for (const std::string& path : files) {
    if (is_in_checked_family(path)) members[nvidia_soname(path).family].push_back(path);
  }
  std::vector<Family> families;
  families.reserve(members.size());
  for (const auto& [name, paths] : members) families.emplace_back(disk, files, name, paths);
  return families;
}

}  // namespace

bool are_one_build(const Disk& disk, const std::string& first, const std::string& second) {
  const LibraryFacts &one = disk.library(first), &other = disk.library(second);
  if (!one.build_id.empty() && !other.build_id.empty()) return one.build_id == other.build_id;
  return one.size == other.size;  // comparing their contents would read gigabytes
}

Paths cudnn_parts_beside(const Disk& disk, const std::string& member) {
  Paths names = disk.names_in(disk.home_of(member));
  const std::string ending = cat(".so.", major_version_of(member));
  std::erase_if(names, [&](const auto& name) { return !name.starts_with("libcudnn_") || !name.ends_with(ending); });
  return names;
}

std::vector<Finding> find_mixed_libraries(const Disk& disk, const Paths& files, Severity if_unloadable) {
  std::vector<Finding> findings;
  for (const Family& family : families_in(disk, files)) {
    std::set<std::string> blamed;  // one finding for each directory
    for (const Conflict& conflict : family.conflicts()) {
      if (blamed.insert(disk.home_of(conflict.winner)).second)
        findings.push_back(family.describe(conflict, conflict.symbol.empty() ? Severity::warning : if_unloadable));
    }
  }
  return findings;
}

std::vector<Finding> find_older_families(const Disk& disk, std::span<const std::string> loaded) {
  std::vector<Finding> findings;
  for (const Family& family : families_in(disk, loaded)) {
    if (const auto conflict = family.shadowed_newer_copy())
      findings.push_back(family.describe(*conflict, Severity::warning));
  }
  return findings;
}

}  // namespace gpushim::rules
