#include "model/driver_errors.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace gpushim::driver {
namespace {

struct Row {
  Result code;
  char name[36];  // NOLINT(modernize-avoid-c-arrays): every process would have to relocate a pointer
  ErrorClass kind;
};

using enum ErrorClass;

// Every code of CUDA 13.5.
//
// 304 and 999 are what a failed system call becomes, and were seen to pass. Of the others only 807 and 919 are
// documented as temporary; they describe a device, a fabric or an MPS server that is busy or not up yet.
constexpr auto rows = std::to_array<Row>({
    {1, "INVALID_VALUE", other},
    {2, "OUT_OF_MEMORY", other},
    {3, "NOT_INITIALIZED", other},
    {4, "DEINITIALIZED", other},
    {5, "PROFILER_DISABLED", other},
    {6, "PROFILER_NOT_INITIALIZED", other},
    {7, "PROFILER_ALREADY_STARTED", other},
    {8, "PROFILER_ALREADY_STOPPED", other},
    {34, "STUB_LIBRARY", other},
    {36, "CALL_REQUIRES_NEWER_DRIVER", other},
    {46, "DEVICE_UNAVAILABLE", passing},
    {47, "MULTICAST_RESOURCE_FULL", other},
    {100, "NO_DEVICE", other},
    {101, "INVALID_DEVICE", other},
    {102, "DEVICE_NOT_LICENSED", other},
    {200, "INVALID_IMAGE", image_refused},
    {201, "INVALID_CONTEXT", other},
    {202, "CONTEXT_ALREADY_CURRENT", other},
    {205, "MAP_FAILED", other},
    {206, "UNMAP_FAILED", other},
    {207, "ARRAY_IS_MAPPED", other},
    {208, "ALREADY_MAPPED", other},
    {209, "NO_BINARY_FOR_GPU", image_refused},
    {210, "ALREADY_ACQUIRED", other},
    {211, "NOT_MAPPED", other},
    {212, "NOT_MAPPED_AS_ARRAY", other},
    {213, "NOT_MAPPED_AS_POINTER", other},
    {214, "ECC_UNCORRECTABLE", sticky},
    {215, "UNSUPPORTED_LIMIT", other},
    {216, "CONTEXT_ALREADY_IN_USE", other},
    {217, "PEER_ACCESS_UNSUPPORTED", other},
    {218, "INVALID_PTX", image_refused},
    {219, "INVALID_GRAPHICS_CONTEXT", other},
    {220, "NVLINK_UNCORRECTABLE", sticky},
    {221, "JIT_COMPILER_NOT_FOUND", image_refused},
    {222, "UNSUPPORTED_PTX_VERSION", image_refused},
    {223, "JIT_COMPILATION_DISABLED", image_refused},
    {224, "UNSUPPORTED_EXEC_AFFINITY", other},
    {225, "UNSUPPORTED_DEVSIDE_SYNC", other},
    {226, "CONTAINED", sticky},
    {227, "INSUFFICIENT_LOADER_VERSION", image_refused},
    {300, "INVALID_SOURCE", image_refused},
    {301, "FILE_NOT_FOUND", other},
    {302, "SHARED_OBJECT_SYMBOL_NOT_FOUND", other},
    {303, "SHARED_OBJECT_INIT_FAILED", other},
    {304, "OPERATING_SYSTEM", passing},
    {400, "INVALID_HANDLE", other},
    {401, "ILLEGAL_STATE", other},
    {402, "LOSSY_QUERY", other},
    {500, "NOT_FOUND", other},
    {600, "NOT_READY", other},
    {700, "ILLEGAL_ADDRESS", sticky},
    {701, "LAUNCH_OUT_OF_RESOURCES", other},
    {702, "LAUNCH_TIMEOUT", sticky},
    {703, "LAUNCH_INCOMPATIBLE_TEXTURING", other},
    {704, "PEER_ACCESS_ALREADY_ENABLED", other},
    {705, "PEER_ACCESS_NOT_ENABLED", other},
    {708, "PRIMARY_CONTEXT_ACTIVE", other},
    {709, "CONTEXT_IS_DESTROYED", other},
    {710, "ASSERT", sticky},
    {711, "TOO_MANY_PEERS", other},
    {712, "HOST_MEMORY_ALREADY_REGISTERED", other},
    {713, "HOST_MEMORY_NOT_REGISTERED", other},
    {714, "HARDWARE_STACK_ERROR", sticky},
    {715, "ILLEGAL_INSTRUCTION", sticky},
    {716, "MISALIGNED_ADDRESS", sticky},
    {717, "INVALID_ADDRESS_SPACE", sticky},
    {718, "INVALID_PC", sticky},
    {719, "LAUNCH_FAILED", sticky},
    {720, "COOPERATIVE_LAUNCH_TOO_LARGE", other},
    {721, "TENSOR_MEMORY_LEAK", sticky},
    {800, "NOT_PERMITTED", other},
    {801, "NOT_SUPPORTED", other},
    {802, "SYSTEM_NOT_READY", passing},
    {803, "SYSTEM_DRIVER_MISMATCH", other},
    {804, "COMPAT_NOT_SUPPORTED_ON_DEVICE", other},
    {805, "MPS_CONNECTION_FAILED", passing},
    {806, "MPS_RPC_FAILURE", passing},
    {807, "MPS_SERVER_NOT_READY", passing},
    {808, "MPS_MAX_CLIENTS_REACHED", passing},
    {809, "MPS_MAX_CONNECTIONS_REACHED", passing},
    {810, "MPS_CLIENT_TERMINATED", sticky},
    {811, "CDP_NOT_SUPPORTED", other},
    {812, "CDP_VERSION_MISMATCH", other},
    {900, "STREAM_CAPTURE_UNSUPPORTED", other},
    {901, "STREAM_CAPTURE_INVALIDATED", other},
    {902, "STREAM_CAPTURE_MERGE", other},
    {903, "STREAM_CAPTURE_UNMATCHED", other},
    {904, "STREAM_CAPTURE_UNJOINED", other},
    {905, "STREAM_CAPTURE_ISOLATION", other},
    {906, "STREAM_CAPTURE_IMPLICIT", other},
    {907, "CAPTURED_EVENT", other},
    {908, "STREAM_CAPTURE_WRONG_THREAD", other},
    {909, "TIMEOUT", other},
    {910, "GRAPH_EXEC_UPDATE_FAILURE", other},
    {911, "EXTERNAL_DEVICE", sticky},
    {912, "INVALID_CLUSTER_SIZE", other},
    {913, "FUNCTION_NOT_LOADED", other},
    {914, "INVALID_RESOURCE_TYPE", other},
    {915, "INVALID_RESOURCE_CONFIGURATION", other},
    {916, "KEY_ROTATION", other},
    {917, "STREAM_DETACHED", other},
    {918, "GRAPH_RECAPTURE_FAILURE", other},
    {919, "FABRIC_NOT_READY", passing},
    {999, "UNKNOWN", passing},
});

}  // namespace

ErrorClass class_of(Result result) {
  const auto* row = std::ranges::find(rows, result, &Row::code);
  return row == rows.end() ? other : row->kind;
}

bool may_pass(Result result, Stage stage, bool driver_is_inherited) {
  if (result == out_of_memory) return stage == Stage::context || stage == Stage::stream;
  // cuInit gives 3 for some failed system calls, and for good in a process that inherited the driver.
  if (result == not_initialised) return stage == Stage::init && !driver_is_inherited;
  return result == no_device || class_of(result) == passing;
}

bool may_come_from_gpu(Result result) {
  constexpr std::array codes = {3, 46, 100, 101, 304, 999};
  return std::ranges::count(codes, result) != 0;
}

// A bad argument, too many resources, too large a cooperative grid, a bad cluster size.
bool refuses_launch(Result result) { return result == 1 || result == 701 || result == 720 || result == 912; }

bool means_hardware(Result result) { return result == ecc_error || result == 220; }

bool means_kernel_erred(Result result) {
  return result == 700 || result == 710 || (result >= 714 && result <= 718) || result == 721;
}

std::string_view obstacle_to_testing(Result result) {
  if (result == jit_compiler_not_found) return "the driver's PTX compiler is missing";
  return result == out_of_memory        ? "its memory is full"
         : result == device_unavailable ? "it is busy or unavailable"
                                        : "";
}

std::string_view error_name(Result result) {
  const auto* row = std::ranges::find(rows, result, &Row::code);
  return row == rows.end() ? "" : row->name;
}

std::string describe(Result result) {
  return error_name(result).empty() ? cat(result) : cat(result, " (CUDA_ERROR_", error_name(result), ')');
}

}  // namespace gpushim::driver
