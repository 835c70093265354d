// The driver's error codes, and what can be done about each.
#pragma once

#include <string>

#include "driver/abi.h"

namespace gpushim::driver {

inline constexpr Result success = 0;
inline constexpr Result out_of_memory = 2;
inline constexpr Result not_initialised = 3;
inline constexpr Result stub_library = 34;
inline constexpr Result device_unavailable = 46;
inline constexpr Result no_device = 100;
inline constexpr Result invalid_device = 101;
inline constexpr Result no_binary_for_gpu = 209;
inline constexpr Result invalid_ptx = 218;
inline constexpr Result jit_compiler_not_found = 221;
inline constexpr Result unsupported_ptx_version = 222;
inline constexpr Result jit_compilation_disabled = 223;
inline constexpr Result system_driver_mismatch = 803;
inline constexpr Result compat_not_supported = 804;

enum class ErrorClass {
  other,
  may_pass,       // worth another try
  sticky,         // the context is dead, and every later call repeats the code
  image_refused,  // about a kernel image
};

// Codes 2 and 100 are `other` here: whether they may pass depends on the call and on the machine.
ErrorClass class_of(Result result);
// Such as "999 (CUDA_ERROR_UNKNOWN)". The driver's own function for this fails when the driver is broken.
std::string describe(Result result);

}  // namespace gpushim::driver
