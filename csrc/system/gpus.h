// What the machine says of its GPUs, without the driver's library and without opening a device.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gpushim::sys {

struct Machine {
  int gpu_nodes = 0;               // /dev/nvidiaN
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

// What a value of CUDA_VISIBLE_DEVICES (null when unset) selects, by the driver's rules.
Selection select_gpus(const char* visible_devices, const Machine& machine);

}  // namespace gpushim::sys
