// What the machine says of its GPUs, without the driver's library and without opening a device.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gpushim::sys {

struct Machine {
  bool nodes_listed = false;       // without this, the counts and has_uvm_node mean nothing
  int gpu_nodes = 0;               // /dev/nvidiaN
  bool one_node_for_all = false;   // on WSL 2 and Jetson, where the nodes do not count the GPUs
  int usable_gpus = 0;             // those that this process may open; a scheduler withholds the others
  std::vector<std::string> uuids;  // "GPU-…"; empty where /proc/driver/nvidia is hidden
  bool has_uvm_node = false;
  std::string module_version;  // of the kernel module, such as "580.65.06"; empty when unknown
};

Machine read_machine();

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

// Whether this process is sure to see no GPU, however long it waits. `needs_nodes` is false for a driver that does not
// go through /dev.
bool no_gpu_can_be_visible(std::optional<std::string_view> visible_devices, const Machine& machine, bool needs_nodes);

}  // namespace gpushim::sys
