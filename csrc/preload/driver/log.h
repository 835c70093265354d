// The driver's error log is prose, with no promised format. One kind of line can be read by a program:
//
//   Returning 719 (CUDA_ERROR_LAUNCH_FAILED) from cuCtxSynchronize_v2
//
// Healthy jobs write hundreds of these, so a guard must act on a short list of codes only.
#pragma once

#include <optional>
#include <string_view>

#include "model/driver_abi.h"

namespace gpushim::driver {

struct Returned {
  Result result;
  std::string_view function;
};

std::optional<Returned> parse_log_line(std::string_view line);

// The runtime checks an ordinal by itself, and logs only this: "Invalid device number 3 provided, must be in the range
// of 0 to 0".
struct BadOrdinal {
  int device;
  int device_count;
};
std::optional<BadOrdinal> parse_bad_ordinal(std::string_view line);

}  // namespace gpushim::driver
