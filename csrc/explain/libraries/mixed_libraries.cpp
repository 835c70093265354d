// Two things make a conflict, and a second install on the path is neither:
//   - a library imports a family's function that the chosen copy lacks;
//   - a family that ships in several files gets them from different releases.
// Whole families may differ from each other, and a newer nvJitLink or NCCL serves an older user.

#include "explain/libraries/mixed_libraries.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "explain/libraries/overwritten.h"
#include "model/nvidia_libraries.h"
#include "packages/library_file.h"
#include "packages/owners.h"

namespace gpushim::rules {
namespace {

struct Family {
  std::string name;
  std::string symbol;  // what its functions' names contain
};

using Files = std::span<const std::string>;

bool is_part(std::string_view path) { return nvidia_soname(path).has(NvidiaLibrary::part); }
bool is_member(const Family& family, std::string_view path) { return family.name == nvidia_soname(path).family; }

// "9.1.0", from the file's full name or its package. Empty when neither tells.
std::string release_of(const Family& family, const std::string& path) {
  const std::string real = sys::real_path(path);
  const std::string_view name = file_name(real);
  auto numbers = split(name.substr(std::min(name.find(".so."), name.size())), ".so");
  std::string package;
  if (numbers.size() < 3) {
    // A framework that bundles the file has a version of its own.
    package = lower(sys::owning_package(path).value_or(""));
    if (package.find(lower(family.name)) == std::string::npos) return {};
    numbers = split(std::string_view(package).substr(package.rfind(' ') + 1), ".");
  }
  numbers.resize(std::min<size_t>(numbers.size(), 3));
  return join(numbers, ".");
}

std::string label(const Family& family, const std::string& path) {
  const std::string release = release_of(family, path);
  return release.empty() ? path : cat(path, " (", release, ')');
}

bool same_build(const std::string& first, const std::string& second) {
  const sys::LibraryFile one(first);
  const sys::LibraryFile other(second);
  const Bytes id = one.linkage().build_id();
  if (!id.empty() && !other.linkage().build_id().empty()) return id == other.linkage().build_id();
  return one.bytes().size() == other.bytes().size();  // comparing them would read gigabytes
}

struct Conflict {
  Family family;
  std::string user;
  std::string winner;
  std::string loser;   // empty when no better copy is known
  std::string symbol;  // empty when only the releases differ
  bool certain = true;
};

std::string fix(const Conflict& conflict, const Route& route) {
  if (conflict.loser.empty() && !conflict.symbol.empty()) {
    return cat("install the ", conflict.family.name, " release that ", file_name(conflict.user), " was built for",
               route.variable.empty() ? "" : cat(", in place of the one in ", route.entry));
  }
  if (!route.variable.empty()) return cat("remove ", route.entry, " from ", route.variable);
  if (conflict.loser.empty()) {
    return cat("uninstall the ", conflict.family.name, " in ", sys::home_of(conflict.winner), ", or use it throughout");
  }
  return cat("put ", sys::home_of(conflict.loser), " first in LD_LIBRARY_PATH");
}

Finding describe_choice(const Conflict& conflict, Files files) {
  const auto& [family, user, winner, loser, symbol, certain] = conflict;
  const Route route = sys::route_to(winner, files);
  const std::string release = release_of(family, user);
  return {"mixed-libraries",
          Severity::warning,
          symbol.empty()
              ? cat(file_name(user), release.empty() ? "" : cat(" (", release, ')'), " gets ", file_name(winner),
                    " from another install, ", certain ? "" : "likely ", "of another ", family.name, " release")
              : cat(file_name(user), " needs another ", family.name, " release than the ", file_name(winner),
                    " that it gets"),
          fix(conflict, route),
          {{"file", user},
           {"package", sys::owning_package(user)},
           {"family", family.name},
           {"symbol", unless_empty(demangle(symbol))},
           {"won", label(family, winner)},
           {"lost", loser.empty() ? Value() : Value(label(family, loser))},
           {"why", cat("the winner came through ", route.text)},
           {"winner", winner},
           {"loser", unless_empty(loser)},
           {"path_entry", unless_empty(route.entry)}},
          cat(family.name, '\n', sys::home_of(winner))};
}

Finding describe(const Conflict& conflict, Files files) {
  Finding finding = describe_choice(conflict, files);
  // With no better copy for the loader to choose, the right one may have been at this very path.
  if (conflict.symbol.empty() || !conflict.loser.empty()) return finding;
  if (const auto overwrite = overwrite_behind(conflict.winner, conflict.user)) {
    finding.summary =
        cat(file_name(conflict.user), " needs another ", conflict.family.name, " release: ", overwrite->event());
    finding.help = overwrite->help();
    for (const Field& detail : overwrite->details()) set_field(finding.details, detail);
  }
  return finding;
}

// The copy that the user's own install has: on its run path, beside it, or in a neighbouring wheel.
std::string better_copy(const sys::LibraryFile& user, std::string_view name, std::string_view symbol) {
  std::vector<std::string> directories = user.run_directories();
  const std::string home = sys::home_of(user.path());
  directories.push_back(home);
  const std::string wheels(directory_name(directory_name(home)));
  if (file_name(wheels) == "nvidia") {
    for (const std::string& wheel : sys::list_directory(wheels)) directories.push_back(cat(wheels, '/', wheel, "/lib"));
  }
  for (const std::string& directory : directories) {
    const sys::LibraryFile copy(cat(directory, '/', name));
    if (copy.defines(symbol)) return copy.path();
  }
  return {};
}

// Anything loaded may supply it, such as a wrapper with "nccl" in its functions' names.
bool is_defined(std::string_view symbol, Files files) {
  return std::ranges::any_of(files, [&](const std::string& path) { return sys::LibraryFile(path).defines(symbol); });
}

// Of the members that `user` links, the one that should have had `symbol`.
std::optional<Conflict> blame(const Family& family, const sys::LibraryFile& user, std::string_view symbol,
                              Files linked) {
  for (const std::string& winner : linked) {
    const std::string loser = better_copy(user, soname_of(winner), symbol);
    if (!loser.empty()) return Conflict{family, user.path(), winner, loser, std::string(symbol)};
  }
  // With no copy to show it, only a name in the family's own style is known to be the family's.
  if (!symbol.substr(symbol.find_first_not_of('_')).starts_with(family.symbol)) return std::nullopt;
  const auto stranger = std::ranges::find_if(
      linked, [&](const std::string& winner) { return sys::home_of(winner) != sys::home_of(user.path()); });
  return Conflict{family, user.path(), stranger != linked.end() ? *stranger : linked[0], "", std::string(symbol)};
}

void find_unmet_imports(const Family& family, Files members, Files files, std::vector<Conflict>& conflicts) {
  std::set<std::string, std::less<>> offered;
  for (const std::string& member : members) {
    const sys::LibraryFile file(member);
    if (file.error()) return;  // replaced since it was loaded, so nothing is known of it
    for (const std::string_view name : file.linkage().exports()) offered.emplace(name);
  }
  for (const std::string& path : files) {
    const sys::LibraryFile user(path);
    std::vector<std::string> linked;
    bool all_present = true;
    for (const std::string_view name : user.linkage().needed()) {
      if (!is_member(family, name)) continue;
      const auto member = std::ranges::find(members, name, soname_of);
      if (member != members.end()) linked.push_back(*member);
      all_present = all_present && member != members.end();
    }
    if (linked.empty() || !all_present) continue;
    for (const std::string_view symbol : user.linkage().imports()) {
      if (symbol.find(family.symbol) == std::string_view::npos || offered.contains(symbol)) continue;
      const auto conflict = blame(family, user, symbol, linked);
      if (!conflict || is_defined(symbol, files)) continue;
      conflicts.push_back(*conflict);
      break;
    }
  }
}

std::optional<Conflict> compare(const Family& family, const std::string& front, const std::string& part) {
  if (sys::home_of(front) == sys::home_of(part)) return std::nullopt;
  std::string own = cat(sys::home_of(front), '/', soname_of(part));
  if (!sys::exists(own)) own.clear();
  if (!own.empty() && same_build(own, part)) return std::nullopt;
  const std::string wanted = release_of(family, front);
  const std::string got = release_of(family, part);
  const bool known = !wanted.empty() && !got.empty();
  // Without versions or a copy to compare, it may be one install that is spread over directories.
  if (known ? wanted == got : own.empty()) return std::nullopt;
  return Conflict{family, front, part, own, "", known};
}

void find_skew(const Family& family, Files members, std::vector<Conflict>& conflicts) {
  for (const std::string& front : members) {
    for (const std::string& part : members) {
      if (is_part(front) || !is_part(part) || major_version_of(front) != major_version_of(part)) continue;
      // Two whole sets may be loaded by path, and then each front has a part that fits it.
      const auto fits = [&](const std::string& copy) {
        return soname_of(copy) == soname_of(part) && !compare(family, front, copy);
      };
      if (std::ranges::any_of(members, fits)) continue;
      if (const auto conflict = compare(family, front, part)) conflicts.push_back(*conflict);
    }
  }
}

}  // namespace

std::vector<Finding> find_mixed_libraries(Files files, Severity if_unloadable) {
  std::vector<Conflict> conflicts;
  std::map<std::string, std::vector<std::string>> families;
  for (const std::string& path : files) {
    if (is_in_checked_family(path)) families[nvidia_soname(path).family].push_back(path);
  }
  for (auto& [name, members] : families) {
    const std::string stem = nvidia_soname(members[0]).stem;
    const Family family{name, stem == name ? name : lower(name)};
    std::ranges::sort(members);
    find_unmet_imports(family, members, files, conflicts);
    find_skew(family, members, conflicts);
  }
  std::vector<Finding> findings;
  std::set<std::pair<std::string_view, std::string>> causes;
  for (const Conflict& conflict : conflicts) {
    if (causes.emplace(conflict.family.name, sys::home_of(conflict.winner)).second) {
      findings.push_back(describe(conflict, files));
      if (!conflict.symbol.empty()) findings.back().severity = if_unloadable;
    }
  }
  return findings;
}

}  // namespace gpushim::rules
