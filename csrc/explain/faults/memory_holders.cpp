#include "explain/faults/memory_holders.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::rules {
namespace {

constexpr size_t max_named_holders = 5;

std::vector<std::string> holders_of(sys::GpuState gpu, pid_t job) {
  if (gpu.holders.empty()) {
    if (!gpu.used_bytes) return {"unknown: NVML does not list this GPU"};
    return {
        cat("none that NVML shows here; ", *gpu.used_bytes >> 20, " of ", gpu.total_bytes >> 20, " MiB are in use")};
  }
  std::ranges::stable_sort(gpu.holders, std::greater(), &sys::MemoryHolder::bytes);
  std::vector<std::string> lines;
  for (const auto& [pid, name, bytes] : std::span(gpu.holders).first(std::min(gpu.holders.size(), max_named_holders))) {
    const std::string who = pid == static_cast<unsigned>(job) ? "this process"
                            : name.empty()                    ? "a process outside this container"
                                                              : name;
    lines.push_back(cat(who, " (pid ", pid, ')', bytes ? cat(' ', *bytes >> 20, " MiB") : ""));
  }
  if (gpu.holders.size() > lines.size()) lines.push_back(cat("and ", gpu.holders.size() - lines.size(), " more"));
  return lines;
}

std::string advice_for_frameworks(const FullGpus& full) {
  const auto [pytorch, jax, tensorflow] = full.frameworks;
  if (jax) return "; JAX takes 75% of a GPU at its first use, unless XLA_PYTHON_CLIENT_PREALLOCATE=false is set";
  if (tensorflow)
    return "; TensorFlow takes most of a GPU at its first use, unless TF_FORCE_GPU_ALLOW_GROWTH=true is set";
  if (!pytorch || !full.in_allocation) return "";
  return "; if PyTorch has much memory reserved but unallocated, try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
}

}  // namespace

Finding with_memory_holders(Finding plain, const FullGpus& full, const sys::GpuStates& states, pid_t job) {
  std::vector<std::string> lines;
  if (!states.failure.empty()) lines = {"unknown: " + states.failure};
  for (size_t i = 0; i < states.gpus.size(); ++i) {
    for (const std::string& holder : holders_of(states.gpus[i], job))
      lines.push_back(full.devices.size() > 1 ? cat("GPU ", full.devices.at(i).index, ": ", holder) : holder);
  }
  plain.details.push_back({"holders", lines});
  plain.help += advice_for_frameworks(full);
  return plain;
}

}  // namespace gpushim::rules
