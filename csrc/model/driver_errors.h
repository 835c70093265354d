// The driver's error codes, and what can be done about each.
#pragma once

#include <string>

namespace gpushim::driver {

using Result = int;

// The steps of starting CUDA, which alone are safe to try again.
enum class Stage { init, device, context, stream, other };

inline constexpr Result success = 0;
inline constexpr Result invalid_value = 1;
inline constexpr Result out_of_memory = 2;
inline constexpr Result not_initialised = 3;
inline constexpr Result stub_library = 34;
inline constexpr Result device_unavailable = 46;
inline constexpr Result no_device = 100;
inline constexpr Result invalid_device = 101;
inline constexpr Result not_licensed = 102;
inline constexpr Result no_binary_for_gpu = 209;
inline constexpr Result ecc_error = 214;
inline constexpr Result invalid_ptx = 218;
inline constexpr Result jit_compiler_not_found = 221;
inline constexpr Result unsupported_ptx_version = 222;
inline constexpr Result jit_compilation_disabled = 223;
inline constexpr Result loader_too_old = 227;
inline constexpr Result operating_system = 304;
inline constexpr Result system_driver_mismatch = 803;
inline constexpr Result compat_not_supported = 804;

enum class ErrorClass {
  other,
  passing,        // worth another try at any step
  sticky,         // the context is dead, and every later call repeats the code
  image_refused,  // about a kernel image
};

ErrorClass class_of(Result result);
// Whether a step of starting is worth another try, given that a GPU could be visible.
bool may_pass(Result result, Stage stage, bool driver_is_inherited);
// The code itself says that the wrong libcuda was loaded.
inline bool blames_library(Result result) {
  return result == stub_library || result == system_driver_mismatch || result == compat_not_supported;
}

// Trouble with a GPU can give this code, which is what a failed request to the kernel module becomes.
bool may_come_from_gpu(Result result);

// Another process has the GPU, or its memory. That says nothing of the hardware.
inline bool means_busy(Result result) { return result == device_unavailable || result == out_of_memory; }
// The driver's own verdict on a launch. A launch also passes on others' errors, such as those of graph capture, which
// frameworks handle.
bool refuses_launch(Result result);
// Of a dead context: the driver itself blames the hardware.
bool means_hardware(Result result);
// Of a dead context: a kernel did a certain wrong thing. The other codes leave the cause open.
bool means_kernel_erred(Result result);
// Why a GPU that may well be sound cannot be tested, or empty.
std::string_view obstacle_to_testing(Result result);
// "UNKNOWN" for CUDA_ERROR_UNKNOWN. Empty for a code that is not in the table.
std::string_view error_name(Result result);
// Such as "999 (CUDA_ERROR_UNKNOWN)". The driver's own function for this fails when the driver is broken.
std::string describe(Result result);

}  // namespace gpushim::driver
