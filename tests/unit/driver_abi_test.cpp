// A wrong signature in driver/abi.h does not compile here.

#include <gtest/gtest.h>

#include <type_traits>

#include "driver/abi.h"

#if __has_include(<cuda.h>)
#include <cudaTypedefs.h>

namespace {

namespace ours = gpushim::driver::abi;

// How an argument is passed: its size, and whether it is a pointer.
template <class T>
using Passed = std::integral_constant<size_t, sizeof(T) * 2 + std::is_pointer_v<T>>;

template <class Result, class... Args>
std::tuple<Passed<Result>, Passed<Args>...> shape(Result (*)(Args...));

#define SAME_SHAPE(ours_, theirs) \
  static_assert(std::is_same_v<decltype(shape(std::declval<ours::ours_*>())), decltype(shape(theirs))>)
#define SAME(name) static_assert(std::is_same_v<decltype(shape(std::declval<ours::name*>())), decltype(shape(&::name))>)

SAME(cuInit);
SAME(cuDriverGetVersion);
SAME(cuGetProcAddress_v2);
SAME(cuDevicePrimaryCtxRetain);
SAME(cuCtxGetCurrent);
SAME(cuStreamCreate);
SAME(cuStreamCreateWithPriority);
SAME(cuModuleLoad);
SAME(cuModuleLoadData);
SAME(cuModuleLoadDataEx);
SAME(cuModuleLoadFatBinary);
SAME(cuLibraryLoadData);
SAME(cuLibraryLoadFromFile);
SAME(cuLibraryUnload);
SAME(cuLibraryGetKernel);
SAME(cuLibraryGetModule);
SAME(cuLibraryGetGlobal);
SAME(cuLibraryGetManaged);
SAME(cuLibraryGetUnifiedFunction);
SAME(cuKernelGetFunction);
SAME(cuCtxGetDevice);
SAME(cuDeviceGetCount);
SAME(cuDeviceGetName);
SAME(cuDeviceGetUuid_v2);
SAME(cuDeviceGetAttribute);
#if CUDA_VERSION >= 12090
SAME(cuGreenCtxCreate);
SAME(cuGreenCtxStreamCreate);
SAME(cuLibraryGetKernelCount);
SAME(cuLibraryEnumerateKernels);
SAME(cuKernelGetLibrary);
SAME(cuKernelGetName);
SAME(cuLogsRegisterCallback);
SAME_SHAPE(cuCtxCreate_v2, PFN_cuCtxCreate_v3020{});
SAME_SHAPE(cuCtxCreate_v3, PFN_cuCtxCreate_v11040{});
SAME_SHAPE(cuCtxCreate_v4, PFN_cuCtxCreate_v12050{});
#endif

TEST(DriverAbi, AttributeNumbersAreCudas) {
  EXPECT_EQ(ours::attribute_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  EXPECT_EQ(ours::attribute_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

}  // namespace
#else
TEST(DriverAbi, AttributeNumbersAreCudas) { GTEST_SKIP() << "cuda.h is not installed"; }
#endif
