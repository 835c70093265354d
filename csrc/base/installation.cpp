#include "base/installation.h"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"

#ifndef GPUSHIM_LIBDIR  // built without CMake, as the fuzzers are
#define GPUSHIM_LIBDIR "lib"
#define GPUSHIM_PYTHON_VERSION "*"
#endif

namespace gpushim::sys {
namespace {

// Where the core may be under ROOT when the command is ROOT/bin/gpushim. The two may also share one directory, as in a
// build directory. julia/src/core.jl repeats this list, since it needs it before there is a core to ask.
//
// pip's layouts come first: a conda environment may hold both a pip install and another release's prefix.
constexpr std::array python_layouts = {
    "lib/python" GPUSHIM_PYTHON_VERSION "/site-packages/gpushim/lib",
    "lib64/python" GPUSHIM_PYTHON_VERSION "/site-packages/gpushim/lib",
    "lib/python" GPUSHIM_PYTHON_VERSION "/dist-packages/gpushim/lib",
    "gpushim/lib",  // pip install --target
};
// The Python package itself is laid out as a prefix, with its own bin and lib. The last is LuaRocks's.
constexpr std::array prefix_layouts = {GPUSHIM_LIBDIR, "lib", "lib64", "lib/*-linux-gnu", "lib/lua/*/gpushim"};

bool is_layout(const std::string& folder) {
  const auto matches = [&](const char* layout) { return fnmatch(layout, folder.c_str(), FNM_PATHNAME) == 0; };
  return std::ranges::any_of(prefix_layouts, matches) || std::ranges::any_of(python_layouts, matches);
}

// The core's path under `root` in that layout, or empty.
std::string core_in(const std::string& root, std::string_view layout) {
  if (layout.empty()) return exists(root + "/libgpushim.so") ? root + "/libgpushim.so" : "";
  const std::string first(layout.substr(0, layout.find('/')));
  layout.remove_prefix(std::min(first.size() + 1, layout.size()));
  for (const std::string& name : contains(first, "*") ? list_directory(root) : std::vector{first}) {
    if (fnmatch(first.c_str(), name.c_str(), 0) != 0) continue;
    if (std::string core = core_in(cat(root, '/', name), layout); !core.empty()) return core;
  }
  return "";
}

// The directory and the link count too, since their owners can swap the file.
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
  const std::string directory(directory_name(file));
  if (has_trusted_command(directory, file)) return directory + "/gpushim";
  for (size_t slash = directory.size(); slash > 0 && (slash = directory.rfind('/', slash - 1)) != directory.npos;) {
    const std::string bin = directory.substr(0, slash) + "/bin";
    if (is_layout(directory.substr(slash + 1)) && has_trusted_command(bin, file)) return bin + "/gpushim";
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

InstalledCore core_beside(const std::string& bin) {
  if (std::string core = core_in(bin, ""); !core.empty()) return {core, true};
  const std::string root(directory_name(bin));
  for (const char* layout : python_layouts) {
    if (const std::string core = core_in(root, layout); !core.empty()) return {real_path(core), false};
  }
  for (const char* layout : prefix_layouts) {
    if (std::string core = core_in(root, layout); !core.empty()) return {core, true};
  }
  return {};
}

}  // namespace gpushim::sys
