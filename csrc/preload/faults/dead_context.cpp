#include "preload/faults/dead_context.h"

#include "base/deadline.h"
#include "base/text.h"
#include "preload/driver/state.h"

namespace gpushim::guards {
namespace {

std::string label_of(const driver::Device& device) { return cat("GPU ", device.index, " (", device.shown_name(), ')'); }

std::vector<rules::Health> health_of_each(const std::vector<driver::Device>& devices) {
  std::vector<std::string> uuids;
  uuids.reserve(devices.size());
  for (const driver::Device& device : devices) uuids.push_back(device.uuid);
  return within(rules::nvml_patience,
                [uuids] {
                  std::vector<rules::Health> all;
                  all.reserve(uuids.size());
                  for (const std::string& uuid : uuids) all.push_back(rules::gpu_health(uuid));
                  return all;
                })
      .value_or(std::vector<rules::Health>(devices.size()));
}

}  // namespace

std::vector<driver::Device> devices_in_use() {
  std::vector<driver::Device> devices;
  for (const int index : driver::activity().devices_used) {
    if (auto device = driver::known_device(index)) devices.push_back(std::move(*device));
  }
  return devices;
}

FaultedGpu examine_gpus(const std::vector<driver::Device>& candidates, bool after_ecc_error) {
  if (candidates.empty()) return {"a GPU", {}, {}};
  const std::vector<rules::Health> healths = health_of_each(candidates);
  std::vector<size_t> suspects;
  std::vector<int> indices;
  FaultedGpu several{"", {}, {.asked = true}};
  for (size_t i = 0; i < candidates.size(); ++i) {
    const rules::Health& health = healths[i];
    if (candidates.size() == 1 || (after_ecc_error ? health.has_bad_memory : !health.troubles.empty()))
      suspects.push_back(i);
    indices.push_back(candidates[i].index);
    several.uuids.push_back(candidates[i].uuid);
    several.health.asked = several.health.asked && health.asked;
    const std::string gpu = cat("GPU ", candidates[i].index, ": ");
    for (const std::string& text : health.troubles) several.health.troubles.push_back(gpu + text);
    for (const std::string& text : health.cautions) several.health.cautions.push_back(gpu + text);
  }
  if (suspects.size() == 1) return {label_of(candidates[suspects[0]]), candidates[suspects[0]], healths[suspects[0]]};
  several.label = "one of GPUs " + join(indices);
  return several;
}

Finding with_gpu(Finding finding, const FaultedGpu& gpu) {
  const bool has_trouble = !gpu.health.troubles.empty();
  set_field(finding.details, {"health", unless_empty(rules::health_text(gpu.health))});
  if (has_trouble) {
    finding.help =
        cat(gpu.label, " may be to blame, so try another, and tell an administrator. Otherwise, ", finding.help);
  }
  if (gpu.device) {
    set_field(finding.details, {"device", gpu.device->index});
    set_field(finding.details, {"gpu_uuid", unless_empty(gpu.device->uuid)});
  }
  return finding;
}

Finding hardware_fault_of(const FaultedGpu& gpu, const std::string& what) {
  Finding finding = rules::hardware_fault(gpu.label, gpu.device ? gpu.device->uuid : "", what, gpu.health);
  if (gpu.device) set_field(finding.details, {"device", gpu.device->index});
  if (!gpu.uuids.empty()) {
    finding.help =
        cat("run elsewhere, and have an administrator check ", join(gpu.uuids), " with `nvidia-smi -q` and `dmesg`");
  }
  return finding;
}

}  // namespace gpushim::guards
