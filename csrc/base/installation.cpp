#include "base/installation.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"

namespace gpushim::sys {
namespace {

constexpr int max_levels_to_prefix = 4;  // from a rock's lib/lua/VERSION/gpushim

// Whoever owns the directory, or a link on the way, can choose what runs.
bool has_trusted_command(const std::string& directory, const std::string& core) {
  struct stat of_core {};
  if (stat(core.c_str(), &of_core) != 0) return false;
  const auto is_trusted = [&](const std::string& path) {
    struct stat file {};
    return lstat(path.c_str(), &file) == 0 &&
           (file.st_uid == of_core.st_uid || file.st_uid == geteuid() || file.st_uid == 0);
  };
  const std::string command = directory + "/gpushim";
  return directory.starts_with('/') && is_file(command) && access(command.c_str(), X_OK) == 0 &&
         is_trusted(directory) && is_trusted(command) && is_trusted(real_path(command));
}

}  // namespace

std::string command_beside(const std::string& core) {
  const std::string file = real_path(core);
  std::string directory(directory_name(file));
  if (has_trusted_command(directory, file)) return directory + "/gpushim";
  for (int level = 0; level < max_levels_to_prefix; ++level) {
    directory = directory_name(directory);
    if (has_trusted_command(directory + "/bin", file)) return directory + "/bin/gpushim";
  }
  return "";
}

std::string find_command(const std::string& core) {
  if (std::string command = command_beside(core); !command.empty()) return command;
  const std::string root = expand_home(trim(environment("GPUSHIM_ROOT")));
  const std::string directories = cat(root.empty() ? "" : real_path(root) + "/bin:", environment("PATH"));
  for (const std::string_view directory : split(directories, ":")) {
    if (has_trusted_command(std::string(directory), core)) return cat(directory, "/gpushim");
  }
  return "";
}

}  // namespace gpushim::sys
