#include "base/preload_list.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"

namespace gpushim::sys {
namespace {

// The loader also expands $ORIGIN and the like.
bool fits(std::string_view path) {
  return path.starts_with('/') && path.find_first_of(" :$") == std::string_view::npos;
}

// The directory must be private: whoever can write to it can run code in the user's jobs.
bool make_private(const std::string& directory) {
  make_directories(std::string(directory_name(directory)));
  mkdir(directory.c_str(), 0700);
  struct stat status {};
  return lstat(directory.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & 022) == 0;
}

}  // namespace

Error make_preloadable(std::string& path) {
  if (fits(path)) return {};
  // Home first, since a job's other nodes usually share it.
  const std::array directories = {cat(environment("XDG_CACHE_HOME"), "/gpushim"),
                                  cat(environment("HOME"), "/.cache/gpushim"), cat("/tmp/gpushim-", geteuid())};
  for (const std::string& directory : directories) {
    const bool variable_unset = directory == "/gpushim" || directory == "/.cache/gpushim";
    const std::string folder = cat(directory, '/', std::hash<std::string>()(path));
    const std::string link = cat(folder, '/', fits(cat('/', file_name(path))) ? file_name(path) : "library.so");
    if (variable_unset || !fits(link) || !make_private(directory) || !make_private(folder)) continue;
    if (symlink(path.c_str(), link.c_str()) == 0 || real_path(link) == real_path(path)) {
      path = link;
      return {};
    }
  }
  return cat("LD_PRELOAD cannot hold ", path, ", and no link to it could be made in ~/.cache or /tmp");
}

std::string with_core(std::string_view preloads, std::string_view core) {
  const auto is_core = [&](std::string_view entry) {
    const bool searched_for = entry.find('/') == std::string_view::npos;
    return file_name(entry) == file_name(core) && (searched_for || exists(std::string(entry)));
  };
  if (std::ranges::any_of(split(preloads, " :"), is_core)) return std::string(preloads);
  return trim(preloads).empty() ? std::string(core) : cat(trim(preloads), ':', core);
}

std::string without_core(std::string_view preloads, std::string_view core) {
  auto entries = split(preloads, " :");
  std::erase_if(entries, [&](std::string_view entry) { return file_name(entry) == file_name(core); });
  return join(entries, ":");
}

}  // namespace gpushim::sys
