#include "system/library_file.h"

#include <algorithm>

#include "base/environment.h"
#include "base/text.h"

namespace gpushim::sys {
namespace {

Route through(const char* variable, std::string_view entry) {
  return {variable, std::string(entry), cat(variable, " entry ", entry)};
}

}  // namespace

std::string home_of(std::string_view path) {
  return real_path(path.find('/') == std::string_view::npos ? "." : cat(directory_name(path), '/'));
}

std::vector<std::string> LibraryFile::run_directories() const {
  std::vector<std::string> directories;
  for (const std::string_view written : linkage_.run_path()) {
    std::string entry(written);
    for (const std::string_view origin : {"$ORIGIN", "${ORIGIN}"}) {
      if (entry.starts_with(origin)) entry.replace(0, origin.size(), home_of(path_));
    }
    directories.push_back(real_path(entry));
  }
  return directories;
}

Route route_to(const std::string& path, std::span<const std::string> others) {
  for (const std::string_view entry : split(environment("LD_PRELOAD"), " :")) {
    if (entry == file_name(path) || real_path(std::string(entry)) == real_path(path)) {
      return through("LD_PRELOAD", entry);
    }
  }
  const std::string home = home_of(path);
  for (const std::string_view entry : split(environment("LD_LIBRARY_PATH"), ":;")) {
    if (real_path(std::string(entry)) == home) return through("LD_LIBRARY_PATH", entry);
  }
  for (const std::string& other : others) {
    const LibraryFile file(other);
    if (std::ranges::count(file.linkage().needed(), file_name(path)) != 0 &&
        std::ranges::count(file.run_directories(), home) != 0) {
      return {"", "", cat("the run path of ", file_name(other))};
    }
  }
  return {"", "", "the system's library directories, or an earlier load by path"};
}

}  // namespace gpushim::sys
