// What NVML says of a GPU's condition and use. Asking disturbs no job. A fact that NVML does not give is left empty.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "machine/nvml_abi.h"

namespace gpushim::sys {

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
  std::optional<uint64_t> used_bytes;
  bool is_use_known = false;  // without this, a GPU that does not seem to be in use may yet be

  // A container hides others' processes, but not their memory. An MPS server is a process like any other.
  [[nodiscard]] bool is_in_use() const;
};

// Of the GPU itself, also when `uuid` is one of its MIG instances'. Nothing when NVML is missing or does not know it.
std::optional<GpuState> gpu_state(const std::string& uuid);

struct GpuStates {
  nvml::Result listing = nvml::success;  // otherwise why NVML did not start, or could not count the GPUs
  std::vector<GpuState> gpus;            // those that this process may open, in the order of the bus
};
GpuStates all_gpu_states();

}  // namespace gpushim::sys
