// The few NVML functions that gpushim calls, declared here so that building needs no CUDA toolkit.
// tests/hooks/test_declarations.py checks them against nvml.h.
#pragma once

#include <cstdint>

namespace gpushim::sys::nvml {

using Result = int;
using Device = struct OpaqueDevice*;

inline constexpr Result success = 0;
inline constexpr Result invalid_argument = 2;
inline constexpr Result not_supported = 3;
inline constexpr Result no_permission = 4;
inline constexpr Result insufficient_size = 7;
inline constexpr Result insufficient_power = 8;
inline constexpr Result interrupt_trouble = 11;
inline constexpr Result library_not_found = 12;
inline constexpr Result function_not_found = 13;
inline constexpr Result gpu_is_lost = 15;
inline constexpr Result reset_required = 16;
inline constexpr Result version_mismatch = 25;
inline constexpr Result deprecated = 26;
inline constexpr unsigned recovery_action_field = 230;
inline constexpr unsigned char fabric_not_supported = 0;
inline constexpr unsigned char fabric_completed = 3;
inline constexpr unsigned fabric_without_summary = 2 << 24 | 36;  // the version before FabricInfo's

enum class ErrorKind { uncorrected = 1 };
enum class Counter { since_load = 0 };
enum class Switch { off = 0 };
enum class ComputeMode { shared = 0 };

struct Process {
  unsigned pid;
  uint64_t bytes;  // all ones when unknown
  unsigned gpu_instance;
  unsigned compute_instance;
};

struct Memory {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};

struct DetailedMemory {
  unsigned version = 2 << 24 | 40;  // the low part is the size
  uint64_t total = 0;
  uint64_t reserved = 0;
  uint64_t free = 0;
  uint64_t used = 0;
};

struct PciInfo {
  char unused[36];
  char address[32];
};

struct FieldValue {
  unsigned id = 0;
  unsigned scope = 0;
  int64_t time = 0;
  int64_t latency = 0;
  int type = 0;
  Result result = success;
  uint64_t value = 0;  // a union; a narrower member is in the low bits
};

struct UnrepairableMemory {
  unsigned is_present = 0;
};

struct SramErrors {
  unsigned version = 1 << 24 | 104;
  uint64_t unused[11] = {};
  unsigned is_past_threshold = 0;
};

struct FabricInfo {
  unsigned version = 3 << 24 | 40;
  unsigned char cluster[16] = {};
  Result status = success;  // this and the two about health count only once `state` is fabric_completed
  unsigned clique = 0;
  unsigned char state = 0;
  unsigned health_mask = 0;
  unsigned char health_summary = 0;
};

using nvmlInit_v2 = Result();
using nvmlShutdown = Result();
using nvmlDeviceGetHandleByUUID = Result(const char*, Device*);
using nvmlDeviceGetComputeRunningProcesses_v2 = Result(Device, unsigned*, Process*);
using nvmlDeviceGetMemoryInfo = Result(Device, Memory*);
using nvmlDeviceGetMemoryInfo_v2 = Result(Device, DetailedMemory*);
using nvmlDeviceGetCount_v2 = Result(unsigned*);
using nvmlDeviceGetHandleByIndex_v2 = Result(unsigned, Device*);
using nvmlDeviceGetDeviceHandleFromMigDeviceHandle = Result(Device, Device*);
using nvmlDeviceGetUUID = Result(Device, char*, unsigned);
using nvmlDeviceGetName = Result(Device, char*, unsigned);
using nvmlDeviceGetPciInfo_v3 = Result(Device, PciInfo*);
using nvmlDeviceGetFieldValues = Result(Device, int, FieldValue*);
using nvmlDeviceGetTotalEccErrors = Result(Device, ErrorKind, Counter, unsigned long long*);
using nvmlDeviceGetRemappedRows = Result(Device, unsigned*, unsigned*, unsigned*, unsigned*);
using nvmlDeviceGetRetiredPagesPendingStatus = Result(Device, Switch*);
using nvmlDeviceGetUnrepairableMemoryFlag_v1 = Result(Device, UnrepairableMemory*);
using nvmlDeviceGetSramEccErrorStatus = Result(Device, SramErrors*);
using nvmlDeviceGetGpuFabricInfoV = Result(Device, FabricInfo*);
using nvmlDeviceGetMigMode = Result(Device, unsigned*, unsigned*);
using nvmlDeviceGetComputeMode = Result(Device, ComputeMode*);

}  // namespace gpushim::sys::nvml
