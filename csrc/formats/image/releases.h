// NVIDIA's releases: which driver goes with which CUDA, and which of them support each GPU.
#pragma once

#include <optional>
#include <span>

#include "formats/image/image.h"

namespace gpushim::image {

// The newest release that is known here. Nothing is assumed of a later one.
inline constexpr Version newest_known_cuda = {13, 5};

// The first CUDA release whose driver accepts a PTX ISA.
Version first_cuda_for(Version isa);
// The newest PTX ISA that the driver of a CUDA release from 11 on accepts.
Version newest_isa_of(Version cuda);
// The first Linux driver branch of a CUDA release, such as 550 for 12.4. Nothing for a release that is not known.
std::optional<int> first_driver_for(Version cuda);
// The CUDA release that a driver branch supports. Nothing for one from before CUDA 9, or after the newest known.
std::optional<Version> cuda_of_driver(int branch);
// "driver 550", or "a driver for CUDA 14.0" where its number is not known.
std::string driver_named(Version cuda);

inline constexpr Version first_with_zstd = {12, 4};
inline constexpr Version first_with_tile_ir = {13, 1};
// nvcc concatenates from 13.4, and the driver for 13.0 was seen not to look inside. Those between were not tried.
inline constexpr Version first_with_concatenation = {13, 4}, last_without_concatenation = {13, 0};

// What an entry asks of the driver, beyond knowing the GPU.
struct DriverNeed {
  Version cuda;
  std::string_view form;  // such as "a concatenated fatbin"; empty when it is PTX's version that decides, or nothing
};
DriverNeed need_of(const Entry& entry);

struct Architecture {
  int arch;
  Version first_cuda;                       // the first toolkit that builds for it
  std::optional<int> last_toolkit = {};     // its major version
  std::optional<Version> last_driver = {};  // as the CUDA release that it supports
  bool is_embedded = false;                 // Jetson and DRIVE, whose drivers are numbered otherwise
  Version first_driver = first_cuda;        // as the CUDA release that it supports
};

// Oldest first.
std::span<const Architecture> known_architectures();
// Null for a GPU that is newer than this table.
const Architecture* architecture_of(int arch);

}  // namespace gpushim::image
