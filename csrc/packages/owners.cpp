#include "packages/owners.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "packages/wheels.h"

namespace gpushim::sys {
namespace {

constexpr std::string_view pip_suffix = ".dist-info/RECORD";
constexpr std::string_view conda_prefix = "conda-meta/";

// The packages' lists of files. They are read from the back, so pip's take precedence over conda's.
std::vector<std::string> lists_in(const std::string& directory) {
  std::vector<std::string> lists;
  for (const std::string& name : list_directory(cat(directory, '/', conda_prefix))) {
    if (name.ends_with(".json")) lists.push_back(cat(conda_prefix, name));
  }
  for (const std::string& name : list_directory(directory)) {
    if (name.ends_with(".dist-info")) lists.push_back(name + "/RECORD");
  }
  return lists;
}

// Both "k2-1.24.4.dist-info/RECORD" and "conda-meta/k2-1.24.4-BUILD.json" give "k2 1.24.4".
std::string package_of(std::string_view list) {
  std::string text(list.ends_with(pip_suffix) ? list.substr(0, list.size() - pip_suffix.size())
                                              : file_name(list.substr(0, list.rfind('-'))));
  if (const size_t dash = text.rfind('-'); dash != std::string::npos) text[dash] = ' ';
  return text;
}

std::vector<std::string_view> pip_paths(std::string_view record) {
  std::vector<std::string_view> paths;
  while (!record.empty()) paths.push_back(take_record_row(record).path);
  return paths;
}

// The strings of the JSON's "files".
std::vector<std::string_view> conda_paths(std::string_view json) {
  std::vector<std::string_view> paths;
  size_t at = json.find('[', json.find("\"files\""));
  while ((at = json.find_first_of("\"]", at)) != std::string_view::npos && json[at] == '"') {
    const size_t end = json.find('"', at + 1);
    if (end == std::string_view::npos) break;
    paths.push_back(json.substr(at + 1, end - at - 1));
    at = end + 1;
  }
  return paths;
}

}  // namespace

std::optional<std::string> Owners::within(const std::string& directory, std::string_view relative) {
  const auto [place, is_new] = roots_.try_emplace(directory);
  Root& root = place->second;
  if (is_new) root.unread = lists_in(directory);
  const std::hash<std::string_view> hash;
  const auto top = relative.substr(0, relative.find_first_of("/."));
  std::stable_partition(root.unread.begin(), root.unread.end(),
                        [&](const std::string& list) { return !list.starts_with(top); });
  // Every list named after the file's top directory is read, to notice two owners such as onnxruntime and
  // onnxruntime_gpu.
  while (!root.unread.empty() && (!root.by_hash.contains(hash(relative)) || root.unread.back().starts_with(top))) {
    const std::string& list = root.unread.back();
    const CopiedFile file(cat(directory, '/', list));
    for (const auto path : list.ends_with(pip_suffix) ? pip_paths(file.bytes()) : conda_paths(file.bytes())) {
      if (!root.by_hash.emplace(hash(path), root.packages.size()).second) root.listed_twice.insert(hash(path));
    }
    root.packages.push_back(package_of(list));
    root.unread.pop_back();
  }
  if (root.listed_twice.contains(hash(relative))) {
    const std::string path = cat(directory, '/', relative);
    if (const auto shared = settle_claims(path, claims_on(path))) return shared->present.label();
  }
  const auto found = root.by_hash.find(hash(relative));
  return found == root.by_hash.end() ? std::nullopt : std::optional(root.packages[found->second]);
}

std::optional<std::string> Owners::of(const std::string& path) {
  // If the file itself is a link, that is not followed: some installers link each file to their cache.
  const std::string full = tidy(path);
  for (auto root = directory_name(full); !root.empty(); root = directory_name(root)) {
    if (auto owner = within(std::string(root), std::string_view(full).substr(root.size() + 1))) return owner;
  }
  return std::nullopt;
}

}  // namespace gpushim::sys
