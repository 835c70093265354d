// GPUs and drivers as people type them. What is not understood throws UsageError.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "formats/image/image.h"

namespace gpushim::rules {

struct Driver {
  std::optional<image::Version> cuda;  // the release that it supports; nothing for a number from after this release
  std::optional<int> branch = {};      // where it was given by its own number

  // "driver 550", or "a driver for CUDA 12.4".
  [[nodiscard]] std::string name() const;
};

struct NamedGpu {
  int arch;  // 90 for sm_90
  std::optional<Driver> driver = {};
  bool is_implied = false;  // by its generation's name, and is not the first of that generation
};

// A list such as "V100@535, Ampere, sm_90", in its order. A generation stands for each of its architectures.
std::vector<NamedGpu> parse_fleet(std::string_view text);
// Those of the products that are worth listing when no GPU is named.
std::vector<int> named_architectures();
// From the CUDA release that a driver supports, or from its own number.
Driver parse_driver(std::string_view text);

}  // namespace gpushim::rules
