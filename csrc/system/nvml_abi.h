// The few NVML functions that gpushim calls, declared here so that building needs no CUDA toolkit.
// tests/smoke/test_declarations.py checks them against nvml.h.
#pragma once

#include <cstdint>

namespace gpushim::sys::nvml {

using Result = int;
using Device = struct OpaqueDevice*;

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

using nvmlInit_v2 = Result();
using nvmlShutdown = Result();
using nvmlDeviceGetHandleByUUID = Result(const char*, Device*);
using nvmlDeviceGetComputeRunningProcesses_v2 = Result(Device, unsigned*, Process*);
using nvmlDeviceGetMemoryInfo = Result(Device, Memory*);

}  // namespace gpushim::sys::nvml
