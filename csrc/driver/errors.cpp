#include "driver/errors.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace gpushim::driver {
namespace {

struct Row {
  Result code;
  const char* name;
  ErrorClass kind;
};

using enum ErrorClass;

// 304 and 999 are what a failed system call becomes, and were seen to pass. Of the others only 807 is documented as
// temporary; they describe a device, a fabric or an MPS server that is busy or not up yet.
constexpr auto rows = std::to_array<Row>({
    {1, "INVALID_VALUE", other},
    {2, "OUT_OF_MEMORY", other},
    {3, "NOT_INITIALIZED", other},
    {34, "STUB_LIBRARY", other},
    {36, "CALL_REQUIRES_NEWER_DRIVER", other},
    {46, "DEVICE_UNAVAILABLE", may_pass},
    {100, "NO_DEVICE", other},
    {101, "INVALID_DEVICE", other},
    {200, "INVALID_IMAGE", image_refused},
    {209, "NO_BINARY_FOR_GPU", image_refused},
    {214, "ECC_UNCORRECTABLE", sticky},
    {218, "INVALID_PTX", image_refused},
    {220, "NVLINK_UNCORRECTABLE", sticky},
    {221, "JIT_COMPILER_NOT_FOUND", image_refused},
    {222, "UNSUPPORTED_PTX_VERSION", image_refused},
    {223, "JIT_COMPILATION_DISABLED", image_refused},
    {226, "CONTAINED", sticky},
    {300, "INVALID_SOURCE", image_refused},
    {304, "OPERATING_SYSTEM", may_pass},
    {700, "ILLEGAL_ADDRESS", sticky},
    {701, "LAUNCH_OUT_OF_RESOURCES", other},
    {702, "LAUNCH_TIMEOUT", sticky},
    {710, "ASSERT", sticky},
    {714, "HARDWARE_STACK_ERROR", sticky},
    {715, "ILLEGAL_INSTRUCTION", sticky},
    {716, "MISALIGNED_ADDRESS", sticky},
    {717, "INVALID_ADDRESS_SPACE", sticky},
    {718, "INVALID_PC", sticky},
    {719, "LAUNCH_FAILED", sticky},
    {720, "COOPERATIVE_LAUNCH_TOO_LARGE", other},
    {721, "TENSOR_MEMORY_LEAK", sticky},
    {802, "SYSTEM_NOT_READY", may_pass},
    {803, "SYSTEM_DRIVER_MISMATCH", other},
    {804, "COMPAT_NOT_SUPPORTED_ON_DEVICE", other},
    {805, "MPS_CONNECTION_FAILED", may_pass},
    {806, "MPS_RPC_FAILURE", may_pass},
    {807, "MPS_SERVER_NOT_READY", may_pass},
    {808, "MPS_MAX_CLIENTS_REACHED", may_pass},
    {809, "MPS_MAX_CONNECTIONS_REACHED", may_pass},
    {810, "MPS_CLIENT_TERMINATED", sticky},
    {911, "EXTERNAL_DEVICE", sticky},
    {912, "INVALID_CLUSTER_SIZE", other},
    {999, "UNKNOWN", may_pass},
});

}  // namespace

ErrorClass class_of(Result result) {
  const auto* row = std::ranges::find(rows, result, &Row::code);
  return row == rows.end() ? other : row->kind;
}

std::string describe(Result result) {
  const auto* row = std::ranges::find(rows, result, &Row::code);
  return row == rows.end() ? cat(result) : cat(result, " (CUDA_ERROR_", row->name, ')');
}

}  // namespace gpushim::driver
