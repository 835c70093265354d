#include "formats/image/kernel_name.h"

#include <gtest/gtest.h>

namespace gpushim::image {
namespace {

TEST(KernelName, IsTheQualifiedNameWithoutItsArguments) {
  EXPECT_EQ(short_kernel_name("_Z5storePi"), "store");
  EXPECT_EQ(short_kernel_name("_ZL5storePi"), "store");
  EXPECT_EQ(short_kernel_name("_Z5storeIfEvPT_"), "store<…>");
  EXPECT_EQ(short_kernel_name("_ZN4demoL5scaleB5cxx11EPf"), "demo::scale");
  EXPECT_EQ(short_kernel_name("_ZN2k24evalINS_1FEEEviT_"), "k2::eval<…>");
  EXPECT_EQ(short_kernel_name("_ZN2at6native36_GLOBAL__N__5c1d2a3b_4_a_cu_a1b2c3d44fillIfEEvPT_"),
            "at::native::(anonymous namespace)::fill<…>");
}

TEST(KernelName, AnythingElseStaysAsItIs) {
  for (const char* symbol : {"", "f", "triton_poi_0", "_Z", "_Z99short", "_ZN4demo", "_ZZ4mainE1f", "_Z99999999999x"}) {
    EXPECT_EQ(short_kernel_name(symbol), symbol);
  }
}

}  // namespace
}  // namespace gpushim::image
