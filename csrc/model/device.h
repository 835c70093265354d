#pragma once

#include <string>

#include "base/text.h"
#include "base/wire.h"

namespace gpushim::driver {

// A GPU, as one process's CUDA numbers and names it.
struct Device {
  int index = 0;
  int arch = 0;      // 90 for sm_90
  std::string uuid;  // empty until it is known, as is the name
  std::string name;
  GPUSHIM_MEMBERS(index, arch, uuid, name)

  // "GPU 0 (NVIDIA H100, sm_90)"
  [[nodiscard]] std::string label() const { return cat("GPU ", index, " (", shown_name(), ", sm_", arch, ')'); }
  [[nodiscard]] std::string shown_name() const { return name.empty() ? "unnamed" : name; }
};

}  // namespace gpushim::driver
