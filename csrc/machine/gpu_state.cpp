#include "machine/gpu_state.h"

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "base/files.h"
#include "base/text.h"
#include "machine/nvml_session.h"
#include "model/gpus.h"

namespace gpushim::sys {
namespace {

constexpr unsigned max_nvml_gpus = 256;
constexpr unsigned max_listed_processes = 1024;

// Healthy GPUs give these for a question that their model, their driver or this user's rights do not cover.
bool is_declined(nvml::Result result) {
  constexpr std::array declining = {nvml::invalid_argument,   nvml::not_supported,    nvml::no_permission,
                                    nvml::function_not_found, nvml::version_mismatch, nvml::deprecated};
  return std::ranges::count(declining, result) != 0;
}

// Whether the call worked. A failure is kept.
bool note_result(GpuState& state, std::string_view question, nvml::Result result) {
  constexpr std::array about_the_gpu = {nvml::insufficient_power, nvml::interrupt_trouble, nvml::gpu_is_lost,
                                        nvml::reset_required};
  if (result == nvml::success) return true;
  if (std::ranges::count(about_the_gpu, result) != 0) {
    if (state.distress == nvml::success) state.distress = result;
  } else if (!is_declined(result)) {
    state.failed_questions.push_back(cat(question, " (error ", result, ')'));
  }
  return false;
}

#define ASK_GPU(function, ...) note_result(state, #function, GPUSHIM_NVML(library, function, device, __VA_ARGS__))

void ask_identity(void* library, nvml::Device device, GpuState& state) {
  std::array<char, 128> text{};
  const auto size = static_cast<unsigned>(text.size() - 1);
  if (ASK_GPU(nvmlDeviceGetUUID, text.data(), size)) state.uuid = text.data();
  state.answered = state.distress == nvml::success && state.failed_questions.empty();
  if (ASK_GPU(nvmlDeviceGetName, text.data(), size)) state.name = text.data();
  if (nvml::PciInfo pci{}; ASK_GPU(nvmlDeviceGetPciInfo_v3, &pci)) {
    // NVML writes the domain with eight digits, and the kernel with at least four.
    state.address = lower(string_at({pci.address, sizeof pci.address}, 0));
    while (state.address.starts_with('0') && state.address.find(':') > 4) state.address.erase(0, 1);
  }
}

void ask_condition(void* library, nvml::Device device, GpuState& state) {
  if (nvml::FieldValue field{.id = nvml::recovery_action_field};
      ASK_GPU(nvmlDeviceGetFieldValues, 1, &field) && note_result(state, "the recovery action", field.result)) {
    state.recovery_action = static_cast<unsigned>(field.value);
  }
  if (unsigned long long count = 0;
      ASK_GPU(nvmlDeviceGetTotalEccErrors, nvml::ErrorKind::uncorrected, nvml::Counter::since_load, &count)) {
    state.uncorrected_errors = count;
  }
  if (unsigned corrected = 0, uncorrected = 0, pending = 0, failed = 0;
      ASK_GPU(nvmlDeviceGetRemappedRows, &corrected, &uncorrected, &pending, &failed)) {
    state.remapping_pending = pending != 0;
    state.remapping_failed = failed != 0;
  }
  if (auto pending = nvml::Switch::off; ASK_GPU(nvmlDeviceGetRetiredPagesPendingStatus, &pending)) {
    state.retirement_pending = pending != nvml::Switch::off;
  }
  if (nvml::UnrepairableMemory memory; ASK_GPU(nvmlDeviceGetUnrepairableMemoryFlag_v1, &memory)) {
    state.has_unrepairable_memory = memory.is_present != 0;
  }
  if (nvml::SramErrors errors; ASK_GPU(nvmlDeviceGetSramEccErrorStatus, &errors)) {
    state.is_past_sram_threshold = errors.is_past_threshold != 0;
  }
}

void ask_fabric(void* library, nvml::Device device, GpuState& state) {
  // A driver declines a version of the structure that is newer than itself.
  for (nvml::FabricInfo info : {nvml::FabricInfo(), nvml::FabricInfo{.version = nvml::fabric_without_summary}}) {
    if (!ASK_GPU(nvmlDeviceGetGpuFabricInfoV, &info)) continue;
    if (info.state == nvml::fabric_completed && info.status != nvml::not_supported) state.fabric = info;
    state.awaits_fabric = info.state != nvml::fabric_not_supported && info.state != nvml::fabric_completed;
    return;
  }
}

void ask_use(void* library, nvml::Device device, GpuState& state) {
  const size_t earlier_failures = state.failed_questions.size();
  if (unsigned now = 0, next = 0; ASK_GPU(nvmlDeviceGetMigMode, &now, &next)) state.is_split = now != 0;
  if (auto mode = nvml::ComputeMode::shared; ASK_GPU(nvmlDeviceGetComputeMode, &mode)) {
    state.is_exclusive = mode != nvml::ComputeMode::shared;
  }
  std::vector<nvml::Process> processes(max_listed_processes);
  unsigned count = max_listed_processes;
  const nvml::Result listed =
      GPUSHIM_NVML(library, nvmlDeviceGetComputeRunningProcesses_v2, device, &count, processes.data());
  if (listed == nvml::insufficient_size || note_result(state, "nvmlDeviceGetComputeRunningProcesses_v2", listed)) {
    state.has_processes = listed != nvml::success || count != 0;
  }
  processes.resize(listed == nvml::success ? std::min(count, max_listed_processes) : 0);
  for (const nvml::Process& process : processes) {
    state.holders.push_back({process.pid, std::string(trim(read_file(cat("/proc/", process.pid, "/comm")))),
                             process.bytes == UINT64_MAX ? std::nullopt : std::optional(process.bytes)});
  }
  // From driver 510 on, the older call counts the driver's own reserve as used.
  if (nvml::DetailedMemory detailed{}; ASK_GPU(nvmlDeviceGetMemoryInfo_v2, &detailed)) {
    state.used_bytes = detailed.used;
    state.total_bytes = detailed.total;
  } else if (nvml::Memory memory{}; ASK_GPU(nvmlDeviceGetMemoryInfo, &memory)) {
    state.used_bytes = memory.used;
    state.total_bytes = memory.total;
  }
  state.is_use_known = state.used_bytes && state.failed_questions.size() == earlier_failures;
}

#undef ASK_GPU

GpuState state_of(void* library, nvml::Device device) {
  GpuState state;
  ask_identity(library, device, state);
  ask_condition(library, device, state);
  ask_fabric(library, device, state);
  ask_use(library, device, state);
  return state;
}

// A lost GPU cannot say who it is, but the kernel module remembers. Both list GPUs in the order of the bus.
void name_silent_gpus(std::vector<GpuState>& states) {
  const auto is_silent = [](const GpuState& state) { return !state.answered; };
  const auto silent = std::ranges::count_if(states, is_silent);
  if (silent == 0) return;
  std::vector<ModuleGpu> others = gpus_of_module();
  std::erase_if(others, [&](const ModuleGpu& gpu) {
    return !gpu.is_reachable || std::ranges::any_of(states, [&](const GpuState& state) {
      return state.answered && (state.address == gpu.address || state.uuid == gpu.uuid);
    });
  });
  if (std::ssize(others) != silent) return;
  auto other = others.begin();
  for (GpuState& state : states) {
    if (!is_silent(state)) continue;
    state.uuid = other->uuid;
    state.name = other->name;
    state.address = other++->address;
  }
}

GpuStates not_started(nvml::Result result) {
  return {result == nvml::library_not_found ? "NVML is missing" : cat("NVML did not start (error ", result, ')')};
}

GpuStates states_of_all(void* library) {
  unsigned count = 0;
  if (const nvml::Result result = GPUSHIM_NVML(library, nvmlDeviceGetCount_v2, &count)) return not_started(result);
  GpuStates all;
  for (unsigned index = 0; index < std::min(count, max_nvml_gpus); ++index) {
    nvml::Device device = nullptr;
    const nvml::Result result = GPUSHIM_NVML(library, nvmlDeviceGetHandleByIndex_v2, index, &device);
    if (result == nvml::no_permission) continue;
    all.gpus.push_back(result == nvml::success ? state_of(library, device) : GpuState());
    note_result(all.gpus.back(), "nvmlDeviceGetHandleByIndex_v2", result);
  }
  name_silent_gpus(all.gpus);
  return all;
}

GpuState state_by_uuid(void* library, const std::string& uuid) {
  const auto handle_of = [&](const std::string& name, nvml::Device* device) {
    return GPUSHIM_NVML(library, nvmlDeviceGetHandleByUUID, name.c_str(), device) == nvml::success;
  };
  nvml::Device device = nullptr;
  const bool is_whole = uuid.starts_with("GPU-") && handle_of(uuid, &device);
  // CUDA gives a MIG instance's UUID as bare bytes, like a GPU's.
  if (nvml::Device instance = nullptr; is_whole || (uuid.size() > 4 && handle_of("MIG-" + uuid.substr(4), &instance) &&
                                                    GPUSHIM_NVML(library, nvmlDeviceGetDeviceHandleFromMigDeviceHandle,
                                                                 instance, &device) == nvml::success)) {
    return state_of(library, device);
  }
  // That search fails with gpu_is_lost when any GPU is, so its code says nothing of this one.
  for (GpuState& state : states_of_all(library).gpus) {
    if (!uuid.empty() && state.uuid == uuid) return std::move(state);
  }
  return {};
}

}  // namespace

GpuStates read_gpu_states(std::span<const std::string> uuids) {
  GpuStates states;
  const nvml::Result started = nvml::in_session([&](void* library) {
    if (uuids.empty()) states = states_of_all(library);
    for (const std::string& uuid : uuids) states.gpus.push_back(state_by_uuid(library, uuid));
  });
  return started == nvml::success ? states : not_started(started);
}

}  // namespace gpushim::sys
