// What --gpu takes: lists of GPUs, the CSV of `nvidia-smi --query-gpu`, and the names of files that hold either.
//
// The CSV may have any columns in any order. With its header, they are known by name. Without one, they are known by
// their values: a row has one GPU's name, and perhaps a driver's full version. `srun -l` and pdsh put a rank or a host,
// and a colon, before each line, and interleave the lines of their nodes.
#pragma once

#include "model/gpu_names.h"

namespace gpushim::commands {

// In the order given. What is not understood throws UsageError.
std::vector<rules::NamedGpu> read_fleet(std::string_view text);

}  // namespace gpushim::commands
