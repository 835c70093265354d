#include "explain/faults/dead_context.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::rules {
namespace {

// It is in a file that no package owns, or the user's own line called Triton. torch.compile's kernels are neither.
bool is_users_own_kernel(const Finding& fault) {
  std::vector<std::string> paths;
  for (const Value& frame : field(fault.details, "launched_at").items()) paths.push_back(frame["file"].text());
  if (contains(join(paths), "/torch/_inductor/")) return false;
  if (const std::string file = fault.detail("file"); !file.empty())
    return fault.detail("package").empty() && !contains(file, "-packages/") && !file.starts_with("/usr/");
  const auto caller =
      std::ranges::find_if(paths, [](const auto& path) { return !contains(path, "-packages/triton/"); });
  return caller != paths.begin() && caller != paths.end() && !contains(*caller, "-packages/");
}

}  // namespace

FaultedGpu choose_faulted_gpu(std::span<const driver::Device> candidates, const sys::GpuStates& states,
                              bool after_ecc_error) {
  if (candidates.empty()) return {"a GPU", {}, {}};
  std::vector<FaultedGpu> suspects;
  std::vector<int> indices;
  FaultedGpu several{"", {}, {.asked = true}};
  for (const driver::Device& device : candidates) {
    const Health health = health_at(states, indices.size());
    if (candidates.size() == 1 || (after_ecc_error ? health.has_bad_memory : !health.troubles.empty()))
      suspects.push_back({cat("GPU ", device.index, " (", device.shown_name(), ')'), device, health});
    indices.push_back(device.index);
    several.uuids.push_back(device.uuid);
    if (!health.unanswered.empty()) several.health.unanswered = health.unanswered;
    const std::string gpu = cat("GPU ", device.index, ": ");
    for (const std::string& text : health.troubles) several.health.troubles.push_back(gpu + text);
    for (const std::string& text : health.cautions) several.health.cautions.push_back(gpu + text);
  }
  several.label = "one of GPUs " + join(indices);
  return suspects.size() == 1 ? suspects[0] : several;
}

Finding with_gpu(Finding finding, const FaultedGpu& gpu) {
  set_field(finding.details, {"health", unless_empty(health_text(gpu.health))});
  if (!gpu.health.troubles.empty()) {
    set_field(finding.details, {"troubles", gpu.health.troubles});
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
  Finding finding = hardware_fault(gpu.label, gpu.device ? gpu.device->uuid : "", what, gpu.health);
  if (gpu.device) set_field(finding.details, {"device", gpu.device->index});
  if (!gpu.uuids.empty()) {
    finding.help =
        cat("run elsewhere, and have an administrator check ", join(gpu.uuids), " with `nvidia-smi -q` and `dmesg`");
  }
  return finding;
}

Finding explain_dead_context(const Finding& plain, const DeadContext& dead, const sys::GpuStates& states) {
  const FaultedGpu gpu = choose_faulted_gpu(dead.devices, states, dead.result == driver::ecc_error);
  if (!driver::means_hardware(dead.result) && (gpu.health.troubles.empty() || driver::means_kernel_erred(dead.result)))
    return with_gpu(plain.code == "kernel-fault" ? with_advice_on_owner(plain, dead.frameworks) : plain, gpu);
  Finding fault = hardware_fault_of(gpu, cat(dead.call, " failed with ", driver::describe(dead.result)));
  fault.details.insert(fault.details.end(), {{"call", dead.call}, {"error", dead.result}});
  return fault;
}

Finding with_advice_on_owner(Finding kernel_fault, const Frameworks& loaded) {
  const std::string source = source_file_of(kernel_fault.details);
  const Builder builder = builder_of(source, {});
  Frameworks of_source;
  of_source.note(source);
  constexpr const char* check_jax =
      "check the indices of gathers and scatters with mode=\"promise_in_bounds\", and of Pallas kernels; "
      "jax.experimental.checkify finds those that are out of range";
  const bool is_jax_job = loaded.jax && !loaded.pytorch;
  if (of_source.jax) {
    kernel_fault.help = cat("this kernel comes from JAX, so ", check_jax);
  } else if (builder == Builder::nvidia || builder == Builder::pytorch) {
    kernel_fault.help =
        cat("this is ", name_of(builder),
            "'s own kernel, so first check what it was given: indices, sizes, and memory that was freed");
  } else if (source.empty() && is_jax_job && kernel_fault.detail("kind") == "graph") {
    kernel_fault.help += ": for JAX, set XLA_FLAGS=--xla_gpu_enable_command_buffer=";
  } else if (source.empty() && is_jax_job) {
    kernel_fault.help = cat("if this kernel comes from JAX, ", check_jax);
  } else if (is_users_own_kernel(kernel_fault)) {
    kernel_fault.help += ". For the line inside the kernel, run it under `gpushim run --dump DIR` on a GPU of your own";
  }
  return kernel_fault;
}

}  // namespace gpushim::rules
