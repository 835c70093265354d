// Causes that NVML shows in the GPU itself.

#include <algorithm>
#include <array>

#include "base/text.h"
#include "explain/faults/gpu_health.h"
#include "explain/start/checks.h"

namespace gpushim::rules::start {
namespace {

struct GpuHealth {
  std::string name;  // its UUID, or else its PCI address, or else empty
  Health health;
  bool is_selected;  // false when CUDA_VISIBLE_DEVICES is known to hide it
};

// CUDA numbers GPUs of one model in the order of the bus, as NVML does. Otherwise a number may mean any of them.
bool may_select(std::string_view entry, const std::vector<sys::GpuState>& gpus, size_t index) {
  if (entry.starts_with("GPU-")) return lower(gpus[index].uuid).starts_with(lower(entry));
  const auto number = take_number(entry);
  const bool is_one_model = std::ranges::count(gpus, gpus[0].name, &sys::GpuState::name) == std::ssize(gpus);
  return !number || !is_one_model || static_cast<size_t>(*number) == index;
}

// Of the call's GPU, or else of all. There are none when NVML does not answer.
std::vector<GpuHealth> healths_of(const Scene& scene) {
  if (!scene.gpus) scene.gpus = scene.host.ask_nvml();
  const std::vector<sys::GpuState>& gpus = scene.gpus->gpus;
  if (!scene.call.gpu_uuid.empty() && !gpus.empty()) return {{scene.call.gpu_uuid, health_of(gpus[0]), true}};
  const auto& selection = scene.launcher.visible_devices;
  std::vector<GpuHealth> all;
  for (const sys::GpuState& state : gpus) {
    const auto selects = [&](std::string_view entry) { return may_select(entry, gpus, all.size()); };
    all.push_back({state.uuid.empty() ? state.address : state.uuid, health_of(state),
                   !selection || std::ranges::any_of(split(*selection, ","), selects)});
  }
  return all;
}

// The first selected GPU, if `test` holds for each of them.
template <class Test>
const GpuHealth* if_all_selected(const std::vector<GpuHealth>& gpus, Test test) {
  const auto first = std::ranges::find(gpus, true, &GpuHealth::is_selected);
  const bool holds = std::ranges::all_of(gpus, [&](const GpuHealth& gpu) { return !gpu.is_selected || test(gpu); });
  return first != gpus.end() && holds ? &*first : nullptr;
}

}  // namespace

Answer gpu_trouble(const Scene& scene) {
  const FailedCall& call = scene.call;
  const bool is_about_program = call.result == driver::out_of_memory || call.result == driver::invalid_device;
  const bool is_start = call.stage == driver::Stage::init || (call.stage != driver::Stage::other && !is_about_program);
  if (call.will_be_retried || !is_start) return {};
  const std::vector<GpuHealth> gpus = healths_of(scene);
  const auto is_troubled = [](const GpuHealth& gpu) { return !gpu.health.troubles.empty(); };
  const auto troubled = std::ranges::find_if(gpus, is_troubled);
  if (troubled == gpus.end()) {
    const auto has_answered = [](const GpuHealth& gpu) { return gpu.health.asked && gpu.health.unanswered.empty(); };
    return !gpus.empty() && std::ranges::all_of(gpus, has_answered) ? ruled_out("trouble that NVML knows of")
                                                                    : Answer();
  }
  // Of several GPUs, only one that does not answer is known to stop cuInit, which it does even when it is hidden.
  const auto silent = std::ranges::find_if(gpus, [](const GpuHealth& gpu) { return gpu.health.is_unreachable; });
  const GpuHealth* culprit =
      call.stage == driver::Stage::init && silent != gpus.end() ? &*silent : if_all_selected(gpus, is_troubled);
  const GpuHealth& gpu = culprit != nullptr ? *culprit : *troubled;
  const Finding fault = hardware_fault("", gpu.name, "", gpu.health);
  const std::string said =
      cat("NVML says of ", gpu.name.empty() ? "a GPU" : gpu.name, ": ", join(gpu.health.troubles, "; "));
  if (culprit == nullptr || !driver::may_come_from_gpu(call.result)) {
    return possible(cat("a GPU in trouble (", said, ')'), fault.help);
  }
  return shown(Blame::machine, said, fault.help,
               {{"gpu_uuid", field(fault.details, "gpu_uuid")}, {"troubles", gpu.health.troubles}});
}

Answer exclusive_mode(const Scene& scene) {
  const auto is_held = [](const GpuHealth& gpu) { return gpu.health.is_held; };
  if (!scene.call.will_be_retried && if_all_selected(healths_of(scene), is_held) != nullptr) {
    return shown(Blame::job, "the GPU is in exclusive mode, and NVML shows that another process is using it",
                 "choose another GPU, or wait for that process; `nvidia-smi` lists it");
  }
  return possible("a GPU in exclusive mode that another process is using",
                  "`nvidia-smi -q -d COMPUTE,PIDS` shows its mode and its users");
}

}  // namespace gpushim::rules::start
