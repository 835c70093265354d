// Each cause of a failed start, on made-up facts: with its evidence, and without.

#include <gtest/gtest.h>

#include "base/text.h"
#include "explain/start/driver_install.h"
#include "explain/start/findings.h"

namespace gpushim::rules {
namespace {

using driver::Stage;
using sys::Platform;

// A sound machine with one GPU, on which the driver fails all the same.
struct World : FailedStart {
  HostState host;

  explicit World(driver::Result result, Stage stage = Stage::init)
      : FailedStart{{"cuCall", stage, result, {}, {}, "/usr/lib/libcuda.so.1", true}} {
    machine.nodes_listed = true;
    machine.gpu_nodes = machine.usable_gpus = 1;
    machine.module_version = "580.65";
    confinement = Confinement{.address_limit = {}, .has_seccomp_filter = false};
    host.libcuda = {"/usr/lib/libcuda.so.580.65", "/usr/lib", "580.65", true, {"LD_LIBRARY_PATH", "/opt/x", "/opt/x"}};
    host.times_suspended = 0;
    host.hmm_is_disabled = true;
    host.fabric_manager_runs = [] { return true; };
  }

  void refuse_gpu(int error) {
    machine.usable_gpus = 0;
    machine.refused_gpus = {{"/dev/nvidia0", error}};
  }
  void remove_gpu() { machine.gpu_nodes = machine.usable_gpus = 0; }
  void lose_gpus_in_container() {
    refuse_gpu(EPERM);
    machine.refused_shared = {{"/dev/nvidiactl", EPERM}};
    launcher.in_container = true;
  }
  void nvml_says(const std::function<void(sys::GpuState&)>& change) {
    sys::GpuState state;
    state.answered = true;
    change(state);
    host.ask_nvml = [state] { return sys::GpuStates{"", false, {state}}; };
  }
  [[nodiscard]] Diagnosis diagnosis() const { return diagnose(*this, host); }
};

struct Case {
  const char* cause;
  driver::Result result;
  Stage stage;
  Blame blame;
  void (*add_evidence)(World&);
};

// clang-format off
const auto shown_causes = std::to_array<Case>({
    {"other-platform", 803, Stage::init, Blame::job, [](World& it) { it.machine.platform = Platform::wsl; }},
    {"stale-link", 803, Stage::init, Blame::machine, [](World& it) {
       it.host.libcuda.version = "550.54";
       it.host.libcuda.modules_beside = "/usr/lib/libcuda.so.580.65"; }},
    {"shadowed", 803, Stage::init, Blame::job, [](World& it) {
       it.host.libcuda.version = "550.54";
       it.host.libcuda.is_installed = false; }},
    {"driver-updated", 803, Stage::init, Blame::machine, [](World& it) { it.host.libcuda.version = "590.44"; }},
    {"node-permissions", 100, Stage::init, Blame::job, [](World& it) { it.refuse_gpu(EACCES); }},
    {"granted-gpu-refused", 100, Stage::init, Blame::machine, [](World& it) {
       it.refuse_gpu(EPERM);
       it.launcher.gpus_granted = "SLURM_JOB_GPUS=0"; }},
    {"container-lost-gpus", 100, Stage::init, Blame::machine, [](World& it) { it.lose_gpus_in_container(); }},
    {"container-lost-gpus", 800, Stage::context, Blame::machine, [](World& it) { it.lose_gpus_in_container(); }},
    {"gpus-withheld", 100, Stage::init, Blame::nobody, [](World& it) { it.refuse_gpu(EPERM); }},
    {"module-not-loaded", 100, Stage::init, Blame::machine, [](World& it) {
       it.remove_gpu();
       it.machine.module_version = "";
       it.host.drivers_of_cards = {"nouveau"}; }},
    {"gpu-nodes-missing", 100, Stage::init, Blame::nobody, [](World& it) { it.remove_gpu(); }},
    {"no-gpu", 100, Stage::init, Blame::nobody, [](World& it) {
       it.remove_gpu();
       it.machine.module_version = ""; }},
    {"gpus-hidden", 100, Stage::init, Blame::nobody, [](World& it) { it.launcher.visible_devices = ""; }},
    {"granted-gpu-absent", 100, Stage::init, Blame::machine, [](World& it) {
       it.launcher.gpus_granted = "SLURM_JOB_GPUS=3";
       it.launcher.visible_devices = "3"; }},
    {"bad-selection", 100, Stage::init, Blame::job, [](World& it) { it.launcher.visible_devices = "3"; }},
    {"shadow-gap", 2, Stage::init, Blame::job, [](World& it) { it.confinement->shadow_gap_is_protected = true; }},
    {"address-limit", 2, Stage::init, Blame::job, [](World& it) { it.confinement->address_limit = 1 << 30; }},
    {"node-refused", 999, Stage::init, Blame::machine, [](World& it) {
       it.machine.refused_shared = {{"/dev/nvidia-uvm", EPERM}}; }},
    {"seccomp", 304, Stage::init, Blame::job, [](World& it) { it.confinement = {{}, false, true, "socket"}; }},
    {"node-missing", 999, Stage::init, Blame::machine, [](World& it) { it.machine.missing_shared = {"/dev/nvidia-uvm"}; }},
    {"gpu-trouble", 999, Stage::init, Blame::machine, [](World& it) {
       it.nvml_says([](sys::GpuState& gpu) { gpu.recovery_action = 1; }); }},
    {"suspended", 999, Stage::init, Blame::machine, [](World& it) { it.host.times_suspended = 1; }},
    {"rank-beyond-gpus", 101, Stage::other, Blame::job, [](World& it) { it.launcher.local_rank = {"LOCAL_RANK", 1}; }},
    {"exclusive-mode", 46, Stage::context, Blame::job, [](World& it) {
       it.nvml_says([](sys::GpuState& gpu) { gpu.has_processes = gpu.is_exclusive = true; }); }},
    {"mps-permissions", 805, Stage::init, Blame::job, [](World& it) { it.host.mps_obstacle = "/tmp/nvidia-mps"; }},
    {"fabric-manager", 802, Stage::init, Blame::machine, [](World& it) {
       it.host.has_nvswitch = true;
       it.host.fabric_manager_runs = [] { return false; }; }},
    {"wsl-library-missing", 500, Stage::init, Blame::machine, [](World& it) {
       it.machine.platform = Platform::wsl;
       it.host.libcuda.version = "";
       it.launcher.in_container = true; }},
    // These codes are their own evidence.
    {"stub", 999, Stage::init, Blame::job, [](World& it) { it.call.result = 34; }},
    {"memory-full", 999, Stage::context, Blame::job, [](World& it) { it.call.result = 2; }},
    {"ordinal-beyond-gpus", 999, Stage::other, Blame::job, [](World& it) { it.call.result = 101; }},
    {"unlicensed", 999, Stage::context, Blame::machine, [](World& it) { it.call.result = 102; }},
    {"mps-full", 999, Stage::init, Blame::job, [](World& it) { it.call.result = 808; }},
});

// What can never be shown, by words of its own.
const auto possible_causes = std::to_array<Case>({
    {"container's image", 803, Stage::init, {}, [](World& it) {
       it.launcher.in_container = true;
       it.host.libcuda.version = "550.54"; }},
    {"libcuda 590.44 does not work with kernel module 580.65", 999, Stage::init, {}, [](World& it) {
       it.host.libcuda.version = "590.44";
       it.host.libcuda.is_installed = false; }},
    {"a fork", 3, Stage::init, {}, [](World& it) { it.call.driver_is_inherited = true; }},
    {"HMM", 3, Stage::init, {}, [](World& it) { it.host.hmm_is_disabled = false; }},
    {"MPS server", 999, Stage::init, {}, [](World& it) { it.call.result = 806; }},
    {"NVLink fabric", 999, Stage::init, {}, [](World& it) { it.call.result = 919; }},
    {"in Windows", 999, Stage::init, {}, [](World& it) {
       it.machine.platform = Platform::wsl;
       it.host.libcuda.version = ""; }},
    {"its kernel module", 806, Stage::init, {}, [](World& it) { it.call.result = 999; }},
});
// clang-format on

TEST(FailedStart, EachCauseIsShownOnItsEvidenceAlone) {
  for (const Case& each : shown_causes) {
    SCOPED_TRACE(each.cause);
    World world(each.result, each.stage);
    EXPECT_NE(world.diagnosis().cause, each.cause);
    each.add_evidence(world);
    EXPECT_EQ(world.diagnosis().cause, each.cause);
    EXPECT_EQ(world.diagnosis().blame, each.blame);
  }
}

TEST(FailedStart, WhatHealthyMachinesHaveTooIsOnlyPossible) {
  for (const Case& each : possible_causes) {
    SCOPED_TRACE(each.cause);
    World world(each.result, each.stage);
    EXPECT_FALSE(contains(world.diagnosis().why, each.cause));
    each.add_evidence(world);
    EXPECT_TRUE(contains(world.diagnosis().why, each.cause));
    EXPECT_EQ(world.diagnosis().cause, "");
  }
}

TEST(FailedStart, WhatWasNotReadIsNotRuledOut) {
  World world(2);
  EXPECT_TRUE(contains(field(world.diagnosis().details, "evidence").text(), "address space"));
  world.confinement.reset();
  EXPECT_FALSE(contains(field(world.diagnosis().details, "evidence").text(), "address space"));
}

Finding explained_start(Code code, const World& world) {
  return explain_failed_start({code, Severity::error, "it failed", "plain help"}, world, world.host);
}

TEST(FailedStart, TroubleWithTheGpuSharpensTheCode) {
  World world(999);
  world.host.ask_nvml = [] { return sys::GpuStates{"NVML gave no answer", true}; };
  EXPECT_EQ(explained_start("retry-exhausted", world).code, Code("retry-exhausted"));
  EXPECT_EQ(explained_start("retry-exhausted", world).detail("health"), "not known, as NVML gave no answer");
  EXPECT_FALSE(diagnose_hardware(world, world.host));
  world.nvml_says([](sys::GpuState& gpu) { gpu.distress = sys::nvml::gpu_is_lost; });
  EXPECT_EQ(explained_start("retry-exhausted", world).code, Code("hardware-fault"));
  EXPECT_TRUE(diagnose_hardware(world, world.host));
}

TEST(FailedStart, TheVersionsShowAMismatchWhateverTheCode) {
  const auto is_mismatch = [](
                               const char* version, void (*change)(World&) = [](World&) {}) {
    World world(100);
    world.host.libcuda.version = version;
    change(world);
    return explained_start("retry-exhausted", world).code == "driver-mismatch";
  };
  const auto in_compat = [](World& it) { it.host.libcuda.real_path = "/opt/cuda-compat/lib/libcuda.so"; };
  const auto in_container = [](World& it) { it.launcher.in_container = true; };
  EXPECT_FALSE(is_mismatch("580.65"));
  EXPECT_FALSE(is_mismatch(""));
  EXPECT_TRUE(is_mismatch("590.44"));
  EXPECT_TRUE(is_mismatch("550.54", in_compat));
  EXPECT_FALSE(is_mismatch("580.95", in_compat));
  EXPECT_FALSE(is_mismatch("580.95", [](World& it) { it.host.libcuda.is_also_in_compat = true; }));
  EXPECT_TRUE(is_mismatch("580.95", in_container));
  EXPECT_FALSE(is_mismatch("590.44", in_container));
  EXPECT_FALSE(is_mismatch("550.54", [](World& it) { it.launcher.visible_devices = ""; }));
  EXPECT_FALSE(is_mismatch("550.54", [](World& it) { it.call.stage = Stage::context; }));
}

TEST(FailedStart, AWaitNamesACauseButNoPossibilities) {
  World world(999);
  world.call.will_be_retried = true;
  EXPECT_EQ(explained_start("retry-waiting", world).detail("why"), "");
  world.machine.missing_shared = {"/dev/nvidia-uvm"};
  EXPECT_EQ(explained_start("retry-waiting", world).detail("why"), "/dev/nvidia-uvm is missing");
  EXPECT_EQ(explained_start("retry-waiting", world).help, "plain help");
}

TEST(FailedStart, OnlyTheNodesOwnFaultLosesItGpus) {
  World world(100);
  world.refuse_gpu(EPERM);
  world.launcher.gpus_granted = "SLURM_JOB_GPUS=0,1";
  EXPECT_EQ(explained_start("no-visible-device", world).detail("gpus_missing"), "2");
  world.launcher.visible_devices = "";
  EXPECT_EQ(explained_start("no-visible-device", world).detail("gpus_missing"), "");
}

TEST(AbsentDriver, EachStateOfLibcudaHasItsOwnWords) {
  World world(0);
  AbsentDriver absent{"libcuda.so.1: cannot open shared object file", {}};
  const auto says = [&](const char* words) {
    return contains(explain_absent_driver({"no-driver", Severity::note, {}, {}}, absent, world.host).summary, words);
  };
  EXPECT_TRUE(says("no GPU here"));
  world.host.drivers_of_cards = {""};
  EXPECT_TRUE(says("has an NVIDIA GPU"));
  absent.machine.usable_gpus = 1;
  EXPECT_TRUE(says("cannot be found"));
  absent.machine.platform = Platform::wsl;
  EXPECT_TRUE(says("Windows provides no"));
  world.host.own_libcuda = "/opt/libcuda.so.580.65";
  EXPECT_TRUE(says("has no link"));
  world.host.own_libcuda_has_link = true;
  EXPECT_TRUE(says("not on the library path"));
  world.host.dangling_link = "/usr/lib/libcuda.so.1";
  EXPECT_TRUE(says("does not exist"));
  absent.complaint = "/usr/lib/libcuda.so.1: file too short";
  EXPECT_TRUE(says("cannot be loaded"));
  world.host.refused_libcuda_is_empty = true;
  EXPECT_TRUE(says("is an empty file"));
}

TEST(OldDriver, ALibcudaThatHidesANewerOneIsNamed) {
  World world(803);
  world.host.libcuda.version = world.machine.module_version = "550.54";
  world.host.libcuda.is_installed = false;
  const auto help = [&] {
    return explain_old_driver(driver_too_old({12, 4}, 13, ""), {{12, 4}, 13, world}, world.host).help;
  };
  EXPECT_EQ(help(), "install a build for CUDA 12, or update the driver");
  world.machine.module_version = "580.65";
  EXPECT_EQ(help(), "take /opt/x out of LD_LIBRARY_PATH, so that the host's own libcuda wins");
}

}  // namespace
}  // namespace gpushim::rules
