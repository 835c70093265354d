#include "system/packages.h"

#include <algorithm>

#include "base/text.h"
#include "system/files.h"

namespace gpushim::sys {
namespace {

// "k2-1.24.4" is "k2 1.24.4".
std::string name_and_version(std::string_view stem) {
  std::string text(stem);
  if (const size_t dash = text.rfind('-'); dash != std::string::npos) text[dash] = ' ';
  return text;
}

// Each NAME-VERSION.dist-info/RECORD in `root` is a CSV file whose rows start with a path relative to `root`.
std::optional<std::string> pip_owner(const std::string& root, std::string_view relative) {
  constexpr std::string_view suffix = ".dist-info";
  auto names = list_directory(root);
  std::erase_if(names, [&](const std::string& name) { return !name.ends_with(suffix); });
  const auto top = relative.substr(0, relative.find_first_of("/."));
  std::ranges::partition(names, [&](const std::string& name) { return name.starts_with(top); });
  for (const std::string& name : names) {
    const std::string record = '\n' + read_file(cat(root, '/', name, "/RECORD"));
    if (record.find(cat('\n', relative, ',')) != std::string::npos ||
        record.find(cat("\n\"", relative, "\",")) != std::string::npos) {
      return name_and_version(name.substr(0, name.size() - suffix.size()));
    }
  }
  return std::nullopt;
}

// Each conda-meta/NAME-VERSION-BUILD.json in `root` lists its files as strings.
std::optional<std::string> conda_owner(const std::string& root, std::string_view relative) {
  for (const std::string& name : list_directory(root + "/conda-meta")) {
    if (!name.ends_with(".json")) continue;
    const MappedFile list(cat(root, "/conda-meta/", name));
    if (list.bytes().find(cat('"', relative, '"')) != Bytes::npos)
      return name_and_version(name.substr(0, name.rfind('-')));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> owning_package(const std::string& path) {
  // The file's own link is left alone, as some installers link each file to a cache.
  const std::string full = cat(real_path(std::string(directory_name(path))), '/', file_name(path));
  for (auto root = directory_name(full); !root.empty(); root = directory_name(root)) {
    const auto relative = std::string_view(full).substr(root.size() + 1);
    if (auto owner = pip_owner(std::string(root), relative)) return owner;
    if (auto owner = conda_owner(std::string(root), relative)) return owner;
  }
  return std::nullopt;
}

}  // namespace gpushim::sys
