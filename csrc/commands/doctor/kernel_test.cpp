// doctor's test of a GPU. It is PTX through the driver API, so that it needs no toolkit and no framework.

#include "commands/doctor/kernel_test.h"

#include <link.h>

#include <algorithm>

#include "base/usage_error.h"
#include "commands/children/child.h"
#include "commands/children/driver_caller.h"
#include "commands/children/in_child.h"
#include "commands/doctor/doctor.h"
#include "commands/doctor/driver_compiler.h"
#include "commands/doctor/survey.h"
#include "model/findings/status.h"

namespace gpushim::commands {
namespace {

constexpr int rounds = 50;
constexpr unsigned threads = 1 << 20;  // enough blocks to reach every multiprocessor
// These three are also written into the PTX below.
constexpr unsigned block_size = 256;
constexpr unsigned inputs = 4093;  // a prime, so that a wrong address bit shows
constexpr int steps = 32;

// The child reports each stage before it starts, so that a crash or a hang can be placed.
enum class TestStage : uint8_t { starting, creating_context, compiling, loading, running, exiting };
constexpr std::array stage_names = {"starting",           "creating a context", "compiling the kernel",
                                    "loading the kernel", "running the kernel", "exiting"};

void begin_stage(TestStage stage) { answer({{"stage", static_cast<int>(stage)}}); }
TestStage last_stage(const Outcome& child) { return static_cast<TestStage>(field(child.answers, "stage").number()); }

// Integer and floating-point steps, all exact. The old target and version suit every driver from CUDA 9 on.
constexpr const char* scramble_ptx = R"(
.version 6.0
.target sm_35
.address_size 64

.visible .entry scramble(.param .u64 inputs, .param .u64 outputs)
{
    .reg .u32 %index, %x, %a, %b, %step;
    .reg .u64 %address;
    .reg .f32 %f;
    .reg .pred %again;

    mov.u32 %a, %ctaid.x;
    mov.u32 %b, %tid.x;
    mad.lo.u32 %index, %a, 256, %b;
    rem.u32 %a, %index, 4093;
    ld.param.u64 %address, [inputs];
    cvta.to.global.u64 %address, %address;
    mad.wide.u32 %address, %a, 4, %address;
    ld.global.u32 %x, [%address];
    mov.u32 %step, 0;
STEP:
    mad.lo.u32 %x, %x, 1664525, 1013904223;
    shr.u32 %a, %x, 22;
    cvt.rn.f32.u32 %f, %a;
    fma.rn.f32 %f, %f, %f, %f;
    cvt.rzi.u32.f32 %a, %f;
    xor.b32 %x, %x, %a;
    add.u32 %step, %step, 1;
    setp.lt.u32 %again, %step, 32;
    @%again bra STEP;

    ld.param.u64 %address, [outputs];
    cvta.to.global.u64 %address, %address;
    mad.wide.u32 %address, %index, 4, %address;
    st.global.u32 [%address], %x;
    ret;
}
)";

uint32_t scramble(uint32_t x) {
  for (int step = 0; step < steps; ++step) {
    x = x * 1664525 + 1013904223;
    x ^= (x >> 22) * (x >> 22) + (x >> 22);
  }
  return x;
}

struct DriverFailure {
  const char* call;
  driver::Result code;
};

#define MUST(function, ...)                                                                                         \
  if (const driver::Result code = GPUSHIM_CALL(library, function __VA_OPT__(, ) __VA_ARGS__)) throw DriverFailure { \
#function, code                                                                                               \
    }

std::string in_hex(uint32_t value) {
  std::array<char, 16> text{};
  return {text.data(), static_cast<size_t>(std::snprintf(text.data(), text.size(), "0x%08x", value))};
}

void test_kernel(void* library, int index) {
  namespace abi = driver::abi;
  std::vector<uint32_t> seeds(inputs);
  std::vector<uint32_t> expected(threads);
  for (uint32_t i = 0; i < inputs; ++i) seeds[i] = i * 2654435761U;
  for (uint32_t i = 0; i < threads; ++i) expected[i] = i < inputs ? scramble(seeds[i]) : expected[i - inputs];

  begin_stage(TestStage::creating_context);
  driver::Ordinal device{};
  abi::Context context = nullptr;
  MUST(cuInit, 0);
  MUST(cuDeviceGet, &device, index);
  MUST(cuDevicePrimaryCtxRetain, &context, device);
  MUST(cuCtxSetCurrent, context);

  begin_stage(TestStage::compiling);
  abi::Module module = nullptr;
  abi::Function kernel = nullptr;
  abi::DeviceAddress in = 0;
  abi::DeviceAddress out = 0;
  MUST(cuModuleLoadData, &module, scramble_ptx);
  begin_stage(TestStage::loading);
  MUST(cuModuleGetFunction, &kernel, module, "scramble");
  MUST(cuMemAlloc_v2, &in, inputs * sizeof(uint32_t));
  MUST(cuMemAlloc_v2, &out, threads * sizeof(uint32_t));
  MUST(cuMemcpyHtoD_v2, in, seeds.data(), inputs * sizeof(uint32_t));

  begin_stage(TestStage::running);
  std::array<void*, 2> parameters = {&in, &out};
  std::vector<uint32_t> results(threads);
  int wrong_rounds = 0;
  std::string first_wrong;
  for (int round = 0; round < rounds; ++round) {
    MUST(cuMemsetD32_v2, out, 0, threads);  // or a launch that did nothing would pass
    MUST(cuLaunchKernel, kernel, threads / block_size, 1, 1, block_size, 1, 1, 0, nullptr, parameters.data(), nullptr);
    MUST(cuCtxSynchronize);
    MUST(cuMemcpyDtoH_v2, results.data(), out, threads * sizeof(uint32_t));
    if (results == expected || wrong_rounds++ != 0) continue;
    const auto [got, right] = std::ranges::mismatch(results, expected);
    first_wrong = cat("value ", got - results.begin(), " is ", in_hex(*got), ", and the CPU's is ", in_hex(*right));
  }
  answer({{"wrong_rounds", wrong_rounds}, {"first_wrong", first_wrong}});
  begin_stage(TestStage::exiting);
}

// The skipped check, if the test ended for a reason that is not the GPU's fault.
std::optional<Check> untested(const Outcome& child) {
  const Value state = child.answers;
  const auto code = static_cast<driver::Result>(state["code"].number());
  if (child.was_stopped()) return skipped("not tested, as the test was stopped", {child_failed("tests a GPU", child)});
  // The compiler runs on the CPU. A driver that lacks a part of it may crash instead of saying so.
  const bool crashed = child.status && child.status != 0;
  if (last_stage(child) == TestStage::compiling &&
      (crashed || driver::class_of(code) == driver::ErrorClass::image_refused)) {
    const std::string file = state["driver_file"].text();
    if (auto incomplete = check_driver_compiler(file)) {
      return skipped("not tested, as the driver's PTX compiler is missing", {std::move(*incomplete)});
    }
    if (code != driver::jit_compiler_not_found) {
      return skipped(
          "not tested, as the driver could not compile the kernel",
          {{"gpu-test-failed",
            Severity::error,
            "the driver failed to compile the test's kernel, so the GPU was not tested",
            "check that all of the driver's libraries are installed, and of one version",
            {{"file", file},
             {"evidence", crashed ? "the test " + child.ending() : cat("cuModuleLoadData returned ", code)}}}});
    }
  }
  if (const auto obstacle = driver::obstacle_to_testing(code); !obstacle.empty()) {
    return skipped(cat("not tested, as ", obstacle), child.findings);
  }
  const auto names_cause = [](const Finding& finding) { return !finding.detail("cause").empty(); };
  const bool is_mps_or_fabric = code == 802 || (code >= 805 && code <= 809) || code == 919;
  if (last_stage(child) == TestStage::creating_context && code != driver::success &&
      (is_mps_or_fabric || std::ranges::any_of(child.findings, names_cause))) {
    return skipped("not tested, as CUDA did not start on it", child.findings);
  }
  return std::nullopt;
}

}  // namespace

void run_test_kernel(int index) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw UsageError(dlerror());
  if (link_map* map = nullptr; dlinfo(library, RTLD_DI_LINKMAP, &map) == 0) answer({{"driver_file", map->l_name}});
  try {
    test_kernel(library, index);
  } catch (const DriverFailure& failure) {
    answer({{"call", failure.call}, {"code", failure.code}});
  }
}

Check check_gpu(Context& context, const driver::Device& device, double timeout, GpuChoice choice) {
  Variables variables = variables_for_start(timeout);
  // The user's settings for the PTX compiler are about their own kernels.
  variables.insert({{"CUDA_DISABLE_PTX_JIT", "0"}, {"CUDA_CACHE_DISABLE", "1"}});
  if (choice == GpuChoice::by_uuid) variables["CUDA_VISIBLE_DEVICES"] = device.uuid;
  const int index = choice == GpuChoice::by_uuid ? 0 : device.index;
  Outcome child = run_child(context, {context.command(), child_flag, "kernel", cat(index)}, {timeout, true, variables});
  // The core takes a busy GPU among several for a probe, but the test wanted this one.
  for (Finding& finding : child.findings) {
    const bool is_refusal = finding.code == "retry-exhausted" || finding.code == "gpu-memory-full";
    if (is_refusal && last_stage(child) == TestStage::creating_context) finding.severity = Severity::error;
  }
  const Value state = child.answers;
  const auto code = static_cast<driver::Result>(state["code"].number());
  const std::string label = cat("GPU ", device.index, " (", device.name, ") ");
  // A driver too old to have the function is skipped without a warning, as with NVML.
  if (code == no_such_function) return skipped("this driver has no " + state["call"].text(), child.findings);
  if (auto check = untested(child)) {
    // A GPU that refuses the test is at fault only if NVML shows that nobody is using it.
    if (may_be_held(code, check->findings)) {
      const std::optional<bool> is_in_use = survey_gpus(context, timeout).is_in_use(device.uuid);
      if (is_in_use != false) adjust_severity(check->findings, Situation::gpu_may_be_held);
      if (is_in_use == true) return {"not tested, as it is in use", check->findings, false, /*found_gpu_in_use=*/true};
    }
    if (!has_error(check->findings) && judged_all(check->findings)) {
      check->findings.push_back(not_checked(cat(label, "was ", check->summary),
                                            "run doctor again once that has changed",
                                            {{"device", device.index}, {"gpu_uuid", device.uuid}}));
    }
    return std::move(*check);
  }

  const std::string stage = stage_names.at(static_cast<size_t>(last_stage(child)));
  Check check{cat(rounds, " runs of a kernel agree with the CPU"), child.findings};
  std::string evidence;
  if (state["wrong_rounds"].number() != 0) {
    check.summary = cat("gave wrong answers in ", state["wrong_rounds"].number(), " of ", rounds, " runs");
    evidence = state["first_wrong"].text();
  } else if (code != driver::success) {
    check.summary = "failed while " + stage;
    evidence = cat(state["call"].text(), " returned ", code);
  } else if (!child.status) {
    check.summary = "hung while " + stage;
    evidence = cat("no answer in ", seconds_text(timeout), " s");
  } else if (child.status != 0 || last_stage(child) != TestStage::exiting) {
    check.summary = cat("failed while ", stage, ": the test ", child.ending());
    evidence = child.last_words();
  } else {
    return check;
  }
  check.findings.push_back(
      {"gpu-test-failed",
       Severity::error,
       label + check.summary,
       "keep jobs off this GPU, and have an administrator check `nvidia-smi -q`, and `dmesg` for Xid messages",
       {{"evidence", unless_empty(evidence)}, {"device", device.index}, {"gpu_uuid", device.uuid}}});
  return check;
}

}  // namespace gpushim::commands
