// The driver's libraries on disk. Nothing is loaded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/gpus.h"

namespace gpushim::sys {

// "580.65.06" for a file that is, or links to, libcuda.so.580.65.06. Empty when its name does not tell: the libraries
// of WSL 2 and Jetson end in .so.1.1.
std::string driver_version_of(const std::string& path);

// Whether it is a place where a system or a container runtime installs the driver.
bool is_driver_directory(const std::string& directory);

// Every entry of this name, even a dangling link: on LD_LIBRARY_PATH, in ld.so.cache, and then in those places.
std::vector<std::string> find_driver_files(std::string_view name);

// The libcuda that belongs to this machine: its kernel module's, or the platform's own. Empty when none is found.
std::string machines_own_libcuda(const Machine& machine);

// Whether a driver that WSL 2 takes from Windows has a file of this name here.
bool wsl_driver_has(std::string_view name);

// The file names of the libraries with which this libcuda compiles PTX. It opens them only when it needs them.
std::vector<std::string> compiler_parts_of(const std::string& libcuda);

}  // namespace gpushim::sys
