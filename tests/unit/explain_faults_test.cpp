// What NVML's facts make of a dead context and of a full GPU.

#include <gtest/gtest.h>

#include "explain/faults/dead_context.h"
#include "explain/faults/memory_holders.h"

namespace gpushim::rules {
namespace {

sys::GpuState gpu_that(const std::function<void(sys::GpuState&)>& change = [](sys::GpuState&) {}) {
  sys::GpuState state;
  state.answered = true;
  change(state);
  return state;
}

const sys::GpuState needing_reset = gpu_that([](sys::GpuState& gpu) { gpu.recovery_action = 1; });

Finding after_error(driver::Result result, const sys::GpuStates& states, int gpus = 1) {
  DeadContext dead{"cuCtxSynchronize", result, {}};
  for (int index = 0; index < gpus; ++index) dead.devices.push_back({index, 90, cat("GPU-", index), "H100"});
  return explain_dead_context({"context-dead", Severity::error, "it died", "find the kernel"}, dead, states);
}

TEST(GpuHealth, OnlyWhatStopsWorkIsTrouble) {
  struct Row {
    void (*change)(sys::GpuState&);
    size_t troubles, cautions;
  };
  const auto rows = std::to_array<Row>({
      {[](sys::GpuState&) {}, 0, 0},
      {[](sys::GpuState& gpu) { gpu.distress = sys::nvml::gpu_is_lost; }, 1, 0},
      {[](sys::GpuState& gpu) { gpu.remapping_failed = true; }, 1, 0},
      {[](sys::GpuState& gpu) { gpu.has_unrepairable_memory = true; }, 1, 0},
      {[](sys::GpuState& gpu) { gpu.recovery_action = 2; }, 1, 0},
      {[](sys::GpuState& gpu) { gpu.recovery_action = 5; }, 0, 1},
      {[](sys::GpuState& gpu) { gpu.retirement_pending = true; }, 1, 0},
      {[](sys::GpuState& gpu) { gpu.remapping_pending = true, gpu.recovery_action = 0; }, 0, 1},
      {[](sys::GpuState& gpu) { gpu.is_past_sram_threshold = true; }, 0, 1},
      {[](sys::GpuState& gpu) { gpu.uncorrected_errors = 2; }, 0, 1},
      {[](sys::GpuState& gpu) { gpu.fabric.emplace().health_mask = 1; }, 0, 1},
      {[](sys::GpuState& gpu) { gpu.fabric.emplace().health_mask = 2; }, 0, 0},
  });
  for (const Row& row : rows) {
    const Health health = health_of(gpu_that(row.change));
    EXPECT_EQ(std::pair(health.troubles.size(), health.cautions.size()), std::pair(row.troubles, row.cautions))
        << &row - rows.data();
  }
}

TEST(DeadContext, TheGpuIsBlamedOnlyWhereNoKernelIs) {
  EXPECT_EQ(after_error(719, {"", false, {gpu_that()}}).code, Code("context-dead"));
  EXPECT_EQ(after_error(719, {"", false, {needing_reset}}).code, Code("hardware-fault"));
  EXPECT_EQ(after_error(214, {"", false, {gpu_that()}}).code, Code("hardware-fault"));
  const Finding both = after_error(700, {"", false, {needing_reset}});
  EXPECT_EQ(both.code, Code("context-dead"));
  EXPECT_TRUE(both.help.starts_with("GPU 0 (H100) may be to blame"));
}

TEST(DeadContext, OfSeveralGpusOnlyTheOneInTroubleIsNamed) {
  EXPECT_EQ(after_error(719, {"", false, {gpu_that(), needing_reset}}, 2).detail("gpu_uuid"), "GPU-1");
  EXPECT_EQ(after_error(719, {"", false, {needing_reset, needing_reset}}, 2).detail("gpu_uuid"), "");
  EXPECT_EQ(after_error(719, {"", false, {gpu_that(), gpu_that()}}, 2).detail("health"),
            "NVML reports no lasting trouble");
}

TEST(DeadContext, SilenceIsNotHealth) {
  for (const int gpus : {1, 2})
    EXPECT_EQ(after_error(719, {"NVML is missing"}, gpus).detail("health"), "not known, as NVML is missing");
  EXPECT_EQ(after_error(719, {"", false, {gpu_that(), {}}}, 2).detail("health"),
            "not known, as NVML does not list this GPU");
}

TEST(KernelFault, ALibrarysKernelIsNotTheUsersToMend) {
  const Finding fault{"kernel-fault", Severity::error, "", "check its casts"};
  const auto help = [&](const Fields& details, const Frameworks& loaded) {
    return with_advice_on_owner({fault.code, fault.severity, "", fault.help, details}, loaded).help;
  };
  const Frameworks jax{.jax = true};
  EXPECT_TRUE(help({{"file", "/app/libmine.so"}}, jax).starts_with(fault.help + ". For the line inside the kernel"));
  EXPECT_EQ(help({{"file", "/env/libops.so"}, {"package", "ops 1.0"}}, jax), fault.help);
  EXPECT_EQ(help({{"passed_by", "/env/_ctypes.so"}}, jax), fault.help);
  EXPECT_EQ(help({}, {}), fault.help);
  EXPECT_TRUE(help({{"file", "/env/libtorch_cuda.so"}}, {}).starts_with("this is PyTorch's own kernel"));
  EXPECT_TRUE(help({{"file", "/env/libcublas.so.12"}}, jax).starts_with("this is NVIDIA's own kernel"));
  EXPECT_TRUE(help({{"passed_by", "/env/xla_cuda_plugin.so"}}, jax).starts_with("this kernel comes from JAX"));
  EXPECT_TRUE(help({}, jax).starts_with("if this kernel comes from JAX"));
}

TEST(MemoryHolders, TheAdviceIsForTheJobsFramework) {
  const auto help = [](Frameworks frameworks, bool in_allocation = true) {
    return with_memory_holders({"gpu-memory-full", Severity::note, "", ""}, {{}, frameworks, in_allocation}, {}, 7)
        .help;
  };
  EXPECT_EQ(help({}), "");
  EXPECT_TRUE(help({.pytorch = true}).starts_with("; if PyTorch"));
  EXPECT_EQ(help({.pytorch = true}, false), "");
  EXPECT_TRUE(help({.pytorch = true, .jax = true}).starts_with("; JAX"));
  EXPECT_TRUE(help({.tensorflow = true}).starts_with("; TensorFlow"));
}

TEST(MemoryHolders, TheLargestComeFirstAndTheJobIsKnown) {
  const auto holders = [](const sys::GpuStates& states) {
    return with_memory_holders({"gpu-memory-full", Severity::error, "", ""}, {{{}}}, states, 7).detail("holders");
  };
  sys::GpuState gpu = gpu_that([](sys::GpuState& it) { it.used_bytes = 3 << 20, it.total_bytes = 4 << 20; });
  EXPECT_EQ(holders({"", false, {gpu}}), "none that NVML shows here; 3 of 4 MiB are in use");
  gpu.holders = {{7, "python", 1 << 20}, {8, "jax", 2 << 20}, {9, "", {}}};
  EXPECT_EQ(holders({"", false, {gpu}}),
            "jax (pid 8) 2 MiB, this process (pid 7) 1 MiB, a process outside this container (pid 9)");
  gpu.holders.resize(7);
  EXPECT_TRUE(holders({"", false, {gpu}}).ends_with("and 2 more"));
  EXPECT_EQ(holders({"NVML is missing"}), "unknown: NVML is missing");
}

}  // namespace
}  // namespace gpushim::rules
