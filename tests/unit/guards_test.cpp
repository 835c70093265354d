// Each guard's policy, fed with made-up events.

#include "isolated.h"
#include "model/driver_errors.h"
#include "model/gpus.h"
#include "preload/driver/listeners.h"
#include "preload/driver/state.h"
#include "preload/guard.h"

namespace gpushim::guards {
namespace {

const driver::Call initialising{"cuInit", 0, driver::Stage::init};

ISOLATED_TEST(Listeners, OneThatFailsDoesNotRobTheNext) {
  struct Failing final : driver::Listener {
    void logged(std::string_view /*message*/) const override { throw std::bad_alloc(); }
  } const failing;
  const std::array<const driver::Listener*, 2> both = {&failing, &kernel_faults()};
  driver::listeners = both;
  driver::tell(&driver::Listener::logged, "Returning 700 (CUDA_ERROR_ILLEGAL_ADDRESS) from cuCtxSynchronize");
  EXPECT_EQ(recorded(), "error context-dead");
  EXPECT_EQ(internal_failures, 1);
}

ISOLATED_TEST(KernelFaults, ALaunchsReasonIsTheLineBeforeItsCode) {
  kernel_faults().logged("Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuPointerGetAttribute");
  kernel_faults().logged("Returning 901 (CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) from cuLaunchKernel");
  EXPECT_EQ(recorded(), "");
  for (const char* reason : {"Block too large (4096)", "Block too large (2048)"}) {
    kernel_faults().logged(reason);
    kernel_faults().logged("Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuLaunchKernel");
  }
  EXPECT_EQ(recorded(), "warning launch-failed x2");
  EXPECT_EQ(last_finding()["details"]["why"].text(), "Block too large (4096)");
}

ISOLATED_TEST(GpuMemory, OnlyTheDevicesOwnMemoryCounts) {
  gpu_memory().logged("Returning 2 (CUDA_ERROR_OUT_OF_MEMORY) from cuMemAllocHost_v2");
  gpu_memory().failed(initialising, driver::out_of_memory);
  EXPECT_EQ(recorded(), "");
  gpu_memory().logged("Returning 2 (CUDA_ERROR_OUT_OF_MEMORY) from cuMemAlloc_v2");
  EXPECT_EQ(recorded(), "note gpu-memory-full");
}

ISOLATED_TEST(StartUp, CodeThreeIsBlamedOnAForkOnlyAfterOne) {
  driver::note_initialised();
  start_up().failed(initialising, driver::not_initialised);
  EXPECT_EQ(recorded().find("fork-after-init"), std::string::npos);
  const auto in_child = [] {
    start_up().failed(initialising, driver::not_initialised);
    EXPECT_EQ(recorded(), "note fork-after-init");
    journal::begin_exit(true);
    EXPECT_EQ(recorded(), "error fork-after-init x2");
  };
  EXPECT_EQ(status_of(in_child), 0);
}

ISOLATED_TEST(KernelImages, OnlyARefusalIsAFinding) {
  const std::string ptx = ".version 9.9\n.target sm_80\n.entry store() {}";
  const driver::Call call{"cuModuleLoadData", 0};
  driver::Result for_host = 0;
  kernel_images().image_loaded(call, {ptx.c_str(), nullptr, nullptr, driver::success}, for_host);
  EXPECT_EQ(recorded(), "");
  kernel_images().image_loaded(call, {ptx.c_str(), nullptr, nullptr, driver::no_binary_for_gpu}, for_host);
  EXPECT_EQ(recorded(), "error no-kernel-image");
  EXPECT_EQ(last_finding()["details"]["kernel"].text(), "store");
  // No driver answers here, and so nothing is made up about the GPU.
  EXPECT_EQ(render(last_finding()).find("sm_0"), std::string::npos);
}

TEST(Visibility, OnlyEvidenceRulesAGpuOut) {
  const auto machine = [](int nodes, int usable) {
    sys::Machine made;
    made.nodes_listed = true;
    made.gpu_nodes = nodes;
    made.usable_gpus = usable;
    return made;
  };
  EXPECT_FALSE(no_gpu_can_be_visible("1", machine(2, 2), true));
  EXPECT_TRUE(no_gpu_can_be_visible("2", machine(2, 2), true));
  EXPECT_TRUE(no_gpu_can_be_visible("", machine(2, 2), true));
  EXPECT_TRUE(no_gpu_can_be_visible({}, machine(2, 0), true));
  EXPECT_TRUE(no_gpu_can_be_visible({}, machine(0, 0), true));
  EXPECT_FALSE(no_gpu_can_be_visible("0", machine(0, 0), false));
  EXPECT_FALSE(no_gpu_can_be_visible("0", sys::Machine(), true));  // /dev could not be read
  sys::Machine wsl = machine(1, 1);
  wsl.one_node_for_all = true;
  EXPECT_FALSE(no_gpu_can_be_visible("3", wsl, true));
}

}  // namespace
}  // namespace gpushim::guards
