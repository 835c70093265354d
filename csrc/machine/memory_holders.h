#pragma once

#include <string>
#include <vector>

namespace gpushim::sys {

// Who holds a GPU's memory, largest first: "python (pid 812) 61440 MiB". Where that cannot be told, one line says why.
// It loads NVML, which takes tens of milliseconds but needs no CUDA context.
std::vector<std::string> memory_holders(const std::string& uuid);

}  // namespace gpushim::sys
