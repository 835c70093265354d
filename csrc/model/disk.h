// What the rules about libraries may ask of the file system. Which files they read depends on what they have found so
// far, so the facts cannot be gathered beforehand. packages/real_disk.h gives real answers; unit tests make them up.
#pragma once

#include <algorithm>
#include <span>

#include "base/text.h"
#include "model/route.h"
#include "model/wheel.h"

namespace gpushim {

using Paths = std::vector<std::string>;
using Names = std::vector<std::string_view>;

inline void add_once(Paths& paths, const std::string& path) {
  if (std::ranges::count(paths, path) == 0) paths.push_back(path);
}

// Empty when none passes the test.
template <class Test>
std::string first_of(const Paths& paths, Test test) {
  const auto found = std::ranges::find_if(paths, test);
  return found == paths.end() ? "" : *found;
}

// All empty for a file that is missing or is not ELF.
struct LibraryFacts {
  bool is_readable = false;
  size_t size = 0;
  std::string_view build_id = {};
  Names needed = {};
  Names versions = {};  // that it defines, such as GLIBCXX_3.4.30
  std::vector<std::pair<std::string_view, std::string_view>> needed_versions = {};  // each after its file's name
  Paths run_directories = {};  // its run path, with $ORIGIN and links resolved
  uint64_t tls_bytes = 0;
  bool wants_static_tls = false;
  bool wants_executable_stack = false;

  [[nodiscard]] bool needs(std::string_view name) const { return std::ranges::count(needed, name) != 0; }
  [[nodiscard]] bool searches(std::string_view directory) const {
    return std::ranges::count(run_directories, directory) != 0;
  }
};

// The references and views that it returns last as long as it does.
class Disk {
 public:
  virtual ~Disk() = default;

  [[nodiscard]] virtual bool exists(const std::string& path) const = 0;
  [[nodiscard]] virtual Paths names_in(const std::string& directory) const = 0;
  [[nodiscard]] virtual std::string real_path(const std::string& path) const = 0;

  [[nodiscard]] virtual const LibraryFacts& library(const std::string& path) const = 0;
  // Symbol tables are large, so they are read only on request.
  [[nodiscard]] virtual Names imports(const std::string& path) const = 0;
  [[nodiscard]] virtual Names exports(const std::string& path) const = 0;
  // Nothing unless the library exports that function, and all that it does is return a number.
  [[nodiscard]] virtual std::optional<uint32_t> constant_returned_by(const std::string& path,
                                                                     std::string_view function) const = 0;
  // Whether `text` is one of its string constants. False if those are too large to search.
  [[nodiscard]] virtual bool holds_string(const std::string& path, std::string_view text) const = 0;
  // The setting that led the loader to `path`, in a process that also holds `others`.
  [[nodiscard]] virtual Route route_to(const std::string& path, std::span<const std::string> others) const = 0;
  // Installed libraries whose names start with one of `prefixes`, the likeliest for the library `near` first.
  [[nodiscard]] virtual Paths find_copies(const Paths& prefixes, const std::string& near) const = 0;

  // The pip or conda package that installed it, as "name version".
  [[nodiscard]] virtual std::optional<std::string> package_of(const std::string& path) const = 0;
  // The directory of Python packages that holds it, or empty.
  [[nodiscard]] virtual std::string site_of(const std::string& path) const = 0;
  [[nodiscard]] virtual std::vector<Wheel> wheels_listing(const std::string& path) const = 0;
  // Nothing unless those wheels disagree on its contents.
  [[nodiscard]] virtual std::optional<SharedFile> as_shared_file(const std::string& path) const = 0;
  // A missing file of that name that a wheel lists, in the site of the library `near` or in the environment's.
  [[nodiscard]] virtual std::optional<DeletedFile> find_deleted(std::string_view name,
                                                                const std::string& near) const = 0;

  [[nodiscard]] bool defines(const std::string& path, std::string_view symbol) const {
    return std::ranges::count(exports(path), symbol) != 0;
  }
  // The directory that holds it, with links resolved. The file's own link is not followed.
  [[nodiscard]] std::string home_of(std::string_view path) const {
    return real_path(contains(path, "/") ? cat(directory_name(path), '/') : ".");
  }
};

}  // namespace gpushim
