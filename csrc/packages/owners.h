// Which pip or conda package installed a file. A package is named as "name version". Where two wheels list a path,
// the owner is the one whose file is there.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

namespace gpushim::sys {

// For many files: each package's list is read once, when it is first needed.
class Owners {
 public:
  std::optional<std::string> of(const std::string& path);

 private:
  // A directory that the lists' paths may be relative to.
  struct Root {
    std::vector<std::string> unread;
    std::vector<std::string> packages;
    std::unordered_map<size_t, size_t> by_hash;  // the paths themselves would take tens of megabytes
    std::set<size_t> listed_twice;
  };

  std::optional<std::string> within(const std::string& directory, std::string_view relative);

  std::map<std::string, Root> roots_;
};

// It reads package lists, so it is not for hot paths.
inline std::optional<std::string> owning_package(const std::string& path) { return Owners().of(path); }

}  // namespace gpushim::sys
