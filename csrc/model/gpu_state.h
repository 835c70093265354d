// What NVML says of a GPU's condition and use. A fact that NVML does not give is left empty.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/wire.h"
#include "model/nvml_abi.h"

namespace gpushim::sys {

struct MemoryHolder {
  unsigned pid;
  std::string name;  // empty for a process that this container cannot see
  std::optional<uint64_t> bytes;
  GPUSHIM_MEMBERS(pid, name, bytes)
};

struct GpuState {
  std::string uuid;  // this and the next two may be empty for a GPU that does not answer
  std::string name;
  std::string address;  // on the PCI bus, as the kernel writes it: "0000:1b:00.0"
  bool answered = false;
  nvml::Result distress = nvml::success;  // a code that is about the GPU, not the question, such as gpu_is_lost
  // "nvmlDeviceGetRemappedRows (error 999)", for each question that NVML knows, and yet failed to answer.
  std::vector<std::string> failed_questions;

  std::optional<unsigned> recovery_action;
  uint64_t uncorrected_errors = 0;  // of ECC, since the driver was loaded
  bool remapping_pending = false;
  bool remapping_failed = false;
  bool retirement_pending = false;
  bool has_unrepairable_memory = false;
  bool is_past_sram_threshold = false;
  std::optional<nvml::FabricInfo> fabric;  // once the GPU has finished registering with an NVLink fabric
  bool awaits_fabric = false;              // it has one, and has not finished

  bool is_split = false;      // into MIG instances
  bool is_exclusive = false;  // its compute mode lets one process use it, or none
  std::optional<bool> has_processes;
  std::vector<MemoryHolder> holders;
  std::optional<uint64_t> used_bytes;
  uint64_t total_bytes = 0;
  bool is_use_known = false;  // without this, a GPU that does not seem to be in use may yet be
  GPUSHIM_MEMBERS(uuid, name, address, answered, distress, failed_questions, recovery_action, uncorrected_errors,
                  remapping_pending, remapping_failed, retirement_pending, has_unrepairable_memory,
                  is_past_sram_threshold, fabric, awaits_fabric, is_split, is_exclusive, has_processes, holders,
                  used_bytes, total_bytes, is_use_known)

  // A container hides others' processes, but not their memory. An MPS server is a process like any other.
  [[nodiscard]] bool is_in_use() const {
    // An idle GPU has a few MiB in use, and the smallest context takes more than this.
    constexpr uint64_t most_bytes_when_idle = 64 << 20;
    return has_processes == true || used_bytes > most_bytes_when_idle;
  }
};

struct GpuStates {
  std::string failure;    // why there are none, such as "NVML is missing"; empty when NVML answered
  bool is_stuck = false;  // NVML hung or crashed, as it may beside a broken GPU
  std::vector<GpuState> gpus = {};
  GPUSHIM_MEMBERS(failure, is_stuck, gpus)
};

}  // namespace gpushim::sys
