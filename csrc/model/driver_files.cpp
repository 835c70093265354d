#include "model/driver_files.h"

#include <algorithm>

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"
#include "model/loads/walk.h"

namespace gpushim::sys {
namespace {

constexpr std::string_view wsl_directory = "/usr/lib/wsl/lib";
constexpr std::string_view jetson_directories = "/usr/lib/aarch64-linux-gnu/nvidia:/usr/lib/aarch64-linux-gnu/tegra";
// Distributions' directories, then those of Kubernetes hosts, Apptainer and NixOS.
constexpr std::string_view usual_directories =
    "/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib64:/usr/lib:"
    "/usr/local/nvidia/lib64:/.singularity.d/libs:/run/opengl-driver/lib";

std::vector<std::string> driver_directories() {
  const std::string all = cat(usual_directories, ':', wsl_directory, ':', jetson_directories);
  const auto parts = split(all, ":");
  return {parts.begin(), parts.end()};
}

}  // namespace

std::string driver_version_of(const std::string& path) {
  const std::string real = real_path(path);
  const std::string_view name = file_name(real);
  const size_t dot = name.find(".so.");
  if (dot == std::string_view::npos) return "";
  std::string_view rest = name.substr(dot + 4);
  return take_number(rest) >= 100 && rest.starts_with('.') ? std::string(name.substr(dot + 4)) : "";
}

bool is_driver_directory(const std::string& directory) {
  const std::string real = real_path(directory);
  return std::ranges::any_of(driver_directories(), [&](const std::string& known) { return real_path(known) == real; });
}

std::vector<std::string> find_driver_files(std::string_view name) {
  std::vector<std::string> files;
  const auto look_in = [&](const auto& directories) {
    for (const auto& directory : directories) {
      std::string path = cat(directory, directory.ends_with('/') ? "" : "/", name);
      if ((exists(path) || has_entry(path)) && std::ranges::count(files, path) == 0) files.push_back(std::move(path));
    }
  };
  look_in(split(environment("LD_LIBRARY_PATH"), ":;"));
  // The cache lists a library under its soname alone, and the file of a full version lies beside that.
  for (const std::string& cached : loads::cached_copies(name.starts_with("libcuda.so.") ? "libcuda.so.1" : name))
    look_in(Names{directory_name(cached)});
  look_in(driver_directories());
  return files;
}

std::string machines_own_libcuda(const Machine& machine) {
  if (machine.platform == Platform::plain) {
    if (machine.module_version.empty()) return "";
    const auto files = find_driver_files("libcuda.so." + machine.module_version);
    const auto found = std::ranges::find_if(files, exists);
    return found != files.end() ? *found : "";
  }
  for (const auto directory : split(machine.platform == Platform::wsl ? wsl_directory : jetson_directories, ":")) {
    if (std::string path = cat(directory, "/libcuda.so.1"); exists(path)) return path;
  }
  return "";
}

bool wsl_driver_has(std::string_view name) {
  const std::string store = "/usr/lib/wsl/drivers";
  const auto has_it = [&](const std::string& driver) { return exists(cat(store, '/', driver, '/', name)); };
  return std::ranges::any_of(list_directory(store), has_it) || !find_driver_files(name).empty();
}

std::vector<std::string> compiler_parts_of(const std::string& libcuda) {
  const MappedFile file(libcuda);
  std::vector<std::string> names;
  for (const std::string_view start : {"libnvidia-ptxjitcompiler.so.", "libnvidia-gpucomp.so."}) {
    const size_t at = file.bytes().find(start);
    if (at != std::string_view::npos) names.emplace_back(string_at(file.bytes(), at));
  }
  return names;
}

}  // namespace gpushim::sys
