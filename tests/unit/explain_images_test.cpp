// The advice for code that does not suit a GPU.

#include <gtest/gtest.h>

#include "base/text.h"
#include "explain/images/advice.h"
#include "explain/images/gpu_support.h"
#include "explain/images/remedies.h"

namespace gpushim::rules {
namespace {

using image::Fit;
using image::Verdict;

// A library with one entry, on an H100 with a driver for CUDA 12.4.
UnfitCode code_with(const char* entry, Fit fit, Verdict overall = Verdict::unrunnable) {
  UnfitCode code{{"/env/libk.so", "k 1.0", "the H100", {90, image::Version{12, 4}}},
                 {overall, fit, {image::entry_named(entry).value()}}};
  code.verdict.entries[0].isa = {8, 7};
  return code;
}

Finding advised(const UnfitCode& code) { return explain(code, Severity::error); }

TEST(ImageAdvice, ForTheWrongArchitecture) {
  UnfitCode code = code_with("sm_80", Fit::wrong_arch);
  EXPECT_EQ(advised(code).help, "install a build of k for sm_90, or rebuild it with nvcc -arch=sm_90");
  EXPECT_EQ(advised(code).detail("why"), "");
  code = code_with("sm_100", Fit::wrong_arch);
  EXPECT_TRUE(advised(code).detail("why").starts_with("the GPU is too old"));
  code.damage = "cut short";
  EXPECT_EQ(advised(code).detail("why"), "");
  code.subject.target.arch = 0;
  EXPECT_EQ(advised(code).help, "`gpushim scan` on the file says what this GPU needs");
}

TEST(ImageAdvice, ForASwitchOfTheDriver) {
  UnfitCode code = code_with("compute_80", Fit::jit_disabled);
  EXPECT_EQ(advised(code).help, "install the driver's libnvidia-ptxjitcompiler.so.1");
  code.subject.target.jit_disabled_by = "CUDA_DISABLE_JIT";
  EXPECT_EQ(advised(code).help, "unset CUDA_DISABLE_JIT");
  code = code_with("sm_90", Fit::wrong_arch);
  code.subject.target.jit_forced_by = "CUDA_FORCE_JIT";
  EXPECT_EQ(advised(code).help, "unset CUDA_FORCE_JIT");
}

TEST(ImageAdvice, HealingIsOfferedOnlyWhereItWouldWork) {
  UnfitCode code = code_with("compute_80", Fit::ptx_too_new);
  EXPECT_TRUE(advised(code).detail("needs").starts_with("a driver for CUDA 12.8 (570 or later), to compile PTX 8.7"));
  EXPECT_TRUE(contains(advised(code).help, "GPUSHIM_HEAL=ptx"));
  code.subject.not_healed = "it does not compile";
  EXPECT_FALSE(contains(advised(code).help, "GPUSHIM_HEAL"));
  EXPECT_EQ(advised(code).detail("healing"), "no, since it does not compile");
}

TEST(ImageAdvice, ForCodeThatMustBeCompiled) {
  UnfitCode code = code_with("compute_80", Fit::jit, Verdict::jit);
  EXPECT_EQ(advised(code).detail("where"), "the result is cached in ~/.nv/ComputeCache");
  code.subject.target.cache_is_disabled = true;
  EXPECT_TRUE(advised(code).help.starts_with("unset CUDA_CACHE_DISABLE"));
}

TEST(ImageAdvice, ForALaterCuda) {
  UnfitCode code = code_with("sm_90", Fit::native);
  code.built_for = 13;
  EXPECT_EQ(advised(code).help, "install a build of k for CUDA 12, or update the driver");
}

TEST(ImageAdvice, ForWhatCannotBeJudged) {
  UnfitCode code = code_with("sm_90", Fit::unknown, Verdict::unknown);
  code.subject.target.arch = 990;
  EXPECT_EQ(explain_unknown(code.subject, code.verdict, {}, Severity::warning).detail("why"),
            "that GPU is newer than this release of gpushim");
}

TEST(ImageAdvice, TheRemedyFitsWhoBuiltIt) {
  const auto remedy = [](Builder builder, int arch) {
    return how_to_get_code(builder, "nvidia_cublas_cu13 13.0", "/env/libcublas.so.13", std::array{arch});
  };
  EXPECT_TRUE(contains(remedy(Builder::pytorch_extension, 90), "TORCH_CUDA_ARCH_LIST=\"9.0\""));
  EXPECT_TRUE(contains(remedy(Builder::generated, 90), "clear its kernel cache"));
  EXPECT_TRUE(remedy(Builder::nvidia, 70).starts_with("install nvidia-cublas-cu12"));
  EXPECT_FALSE(contains(remedy(Builder::pytorch, 90), "rebuild"));
  EXPECT_TRUE(
      contains(how_to_get_older_build(Builder::generated, {}, "/t/cuda_utils.so", {12, 4}), "TRITON_PTXAS_PATH"));
}

TEST(GpuSupport, ADriverAndACompilerEachHaveTheirRange) {
  EXPECT_FALSE(check_gpu_support({90, image::Version{12, 4}}, "", ""));
  EXPECT_EQ(check_gpu_support({120, image::Version{12, 4}}, "", "").value().code, Code("driver-too-old"));
  EXPECT_EQ(check_gpu_support({35, image::Version{12, 4}}, "", "").value().code, Code("driver-too-new"));
  EXPECT_EQ(compiles_for({12, 4}, 70), true);
  EXPECT_EQ(compiles_for({13, 0}, 70), false);
  EXPECT_EQ(compiles_for({12, 4}, 990), std::nullopt);
}

}  // namespace
}  // namespace gpushim::rules
