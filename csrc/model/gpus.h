// What the machine says of its GPUs, without the driver's library and without opening a device.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/wire.h"

namespace gpushim::sys {

// WSL 2 and Jetson each have a libcuda and device nodes of their own.
enum class Platform { plain, wsl, jetson };

struct RefusedNode {
  std::string path;
  int error;  // EACCES from the file's permissions, EPERM from a device cgroup
  GPUSHIM_MEMBERS(path, error)
};

struct Machine {
  Platform platform = Platform::plain;
  bool nodes_listed = false;       // without this, nothing about the nodes means anything
  int gpu_nodes = 0;               // /dev/nvidiaN
  bool one_node_for_all = false;   // on WSL 2 and Jetson, where the nodes do not count the GPUs
  int usable_gpus = 0;             // those that this process may open; a scheduler withholds the others
  std::vector<std::string> uuids;  // "GPU-…"; empty where /proc/driver/nvidia is hidden
  std::vector<RefusedNode> refused_gpus;
  // The nodes that CUDA needs whichever GPU it uses, such as /dev/nvidiactl.
  std::vector<std::string> missing_shared;
  std::vector<RefusedNode> refused_shared;
  std::string module_version;  // of the kernel module, such as "580.65.06"; empty when unknown
  GPUSHIM_MEMBERS(platform, nodes_listed, gpu_nodes, one_node_for_all, usable_gpus, uuids, refused_gpus, missing_shared,
                  refused_shared, module_version)

  [[nodiscard]] bool refuses_all_gpus() const { return gpu_nodes > 0 && usable_gpus == 0; }
};

Machine read_machine();

// A GPU that the nvidia kernel module has taken. It stays listed when it is lost.
struct ModuleGpu {
  std::string address;  // on the PCI bus: "0000:1b:00.0"
  std::string uuid;     // empty for one that was never opened
  std::string name;
  bool is_reachable;  // this process may open its node, and no administrator has excluded it
};

// In the order of the bus.
std::vector<ModuleGpu> gpus_of_module();

enum class Selection {
  some,    // at least one GPU could be visible
  hidden,  // none, on purpose: empty, negative or "none"
  quoted,
  repeated,
  out_of_range,
  unknown_name,
};

// What a value of CUDA_VISIBLE_DEVICES (nothing when unset) selects, by the driver's rules.
Selection select_gpus(std::optional<std::string_view> visible_devices, const Machine& machine);

// An upper limit on the number of GPUs that CUDA shows this process. Nothing when there is none to tell.
std::optional<int> most_gpus_visible(std::optional<std::string_view> visible_devices, const Machine& machine);

// Whether this process is sure to see no GPU, however long it waits. `needs_nodes` is false for a driver that does not
// go through /dev.
bool no_gpu_can_be_visible(std::optional<std::string_view> visible_devices, const Machine& machine, bool needs_nodes);

}  // namespace gpushim::sys
