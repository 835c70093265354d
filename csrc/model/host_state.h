// What the explainer reads of the machine for a failed start, beyond what the job has recorded.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/gpu_state.h"
#include "model/route.h"

namespace gpushim {

// The libcuda that a process loaded. A path is empty where there is no such file.
struct DriverFile {
  std::string real_path;
  std::string home;           // its directory, with links resolved
  std::string version;        // empty when its name does not tell
  bool is_installed = false;  // in a place where a system or a container runtime puts the driver
  Route route = {};
  std::string modules_beside = {};  // the kernel module's own libcuda, in `home`
  bool is_also_in_compat = false;   // /usr/local/cuda/compat has a file of its name
  bool is_machines_own = false;
};

struct HostState {
  DriverFile libcuda = {};
  std::string own_libcuda = {};  // the kernel module's, or the platform's; empty when none is found
  bool own_libcuda_has_link = false;
  // A libcuda.so.1 that the loader refused or passed over.
  bool refused_libcuda_is_empty = false;
  std::string dangling_link = {}, dangling_target = {};
  bool has_wsl_memory_library = false;  // libnvdxgdmal.so.1

  unsigned uid = 0;
  std::vector<std::string> drivers_of_cards = {};
  std::string mps_directory = {};
  std::string mps_obstacle = {};
  bool has_nvswitch = false;
  std::optional<int> times_suspended = {};
  bool hmm_is_disabled = false;

  // These two are slow, and few failures need them.
  std::function<std::optional<bool>()> fabric_manager_runs = [] { return std::nullopt; };
  // Of the failed call's GPU, or of all if it named none.
  std::function<sys::GpuStates()> ask_nvml = [] { return sys::GpuStates(); };
};

inline constexpr const char* wsl_memory_library = "libnvdxgdmal.so.1";
inline constexpr const char* compat_directory = "/usr/local/cuda/compat";

}  // namespace gpushim
