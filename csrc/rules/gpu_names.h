// GPUs and drivers as people type them. What is not understood throws UsageError.
#pragma once

#include <string_view>
#include <vector>

#include "image/image.h"

namespace gpushim::rules {

// The distinct architectures in a list, in its order: 90 for sm_90.
std::vector<int> parse_gpus(std::string_view text);
// Those that have a product's name.
std::vector<int> named_architectures();
// The CUDA release that a driver supports, from that or from the driver's own number.
image::Version parse_driver(std::string_view text);

}  // namespace gpushim::rules
