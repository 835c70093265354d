#include "explain/libraries/unmet.h"

#include "model/nvidia_libraries.h"

namespace gpushim::rules {
namespace {

Names sorted_exports(const Disk& disk, const std::string& path) {
  Names names = disk.exports(path);
  std::ranges::sort(names);
  return names;
}

}  // namespace

std::optional<Unmet> Demand::unmet_by(const std::string& copy, const std::string& rival) const {
  Paths linking = users;
  std::erase_if(linking, [&](const std::string& user) { return !disk.library(user).needs(name); });
  const Names& versions = disk.library(copy).versions;
  for (const std::string& user : linking) {
    for (const auto& [file, version] : disk.library(user).needed_versions) {
      // The loader lets a copy without any versions pass.
      if (file == name && !versions.empty() && std::ranges::count(versions, version) == 0)
        return Unmet{user, std::string(version)};
    }
  }
  // Its versions cover all of libstdc++, and many libraries export templates of the same names.
  const NvidiaLibrary row = nvidia_library(name);
  if (linking.empty() || row.traits == 0) return std::nullopt;

  const Names offered = sorted_exports(disk, copy), rivals = sorted_exports(disk, rival);
  for (const std::string& user : linking) {
    for (const std::string_view symbol : disk.imports(user)) {
      const bool is_its = symbol.starts_with(row.stem) || std::ranges::binary_search(rivals, symbol);
      if (!is_its || std::ranges::binary_search(offered, symbol)) continue;
      const auto supplies = [&](const std::string& other) { return disk.defines(other, symbol); };
      if (std::ranges::none_of(others, supplies)) return Unmet{user, std::string(symbol)};
    }
  }
  return std::nullopt;
}

}  // namespace gpushim::rules
