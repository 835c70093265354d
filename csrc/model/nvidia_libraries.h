// NVIDIA's libraries, by file name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpushim {

struct NvidiaLibrary {
  enum Trait : unsigned {
    driver = 1U << 0,            // comes with the driver, so a machine without one lacks it
    toolkit = 1U << 1,           // a package that links it cannot use the GPU without it
    add_on = 1U << 2,            // a file that links only these is usually an optional backend
    has_kernels = 1U << 3,       // as have its variants, whose names start with its own, such as libcufft_static
    numbered_as_cuda = 1U << 4,  // the N of its ".so.N" is CUDA's major version
    entry_point = 1U << 5,       // programs link it, and it brings in its parts or nvJitLink
    named_in_errors = 1U << 6,   // as in CUBLAS_STATUS_EXECUTION_FAILED
    part = 1U << 7,              // of its family; the member that is not a part is the main library
    essential = 1U << 8,         // a part of cuDNN that every convolution needs
    in_jit_edition = 1U << 9,    // a part that cuDNN's "JIT" edition has
  };

  // NOLINTBEGIN(modernize-avoid-c-arrays): every process would have to relocate a pointer
  char stem[32] = "";  // "cublas" for libcublas.so.12. A final * stands for any ending
  unsigned traits = 0;
  char family[10] = "";  // the product, if mixed-libraries checks it
  char wheel[14] = "";   // the word for it in the name of NVIDIA's wheel, where that is not the stem
  // NOLINTEND(modernize-avoid-c-arrays)

  [[nodiscard]] bool has(unsigned any_of_these) const { return (traits & any_of_these) != 0; }
};

// The row for a file, even one that auditwheel has renamed, as in libcudart-9335f6a2.so.12. Empty for any other file.
NvidiaLibrary nvidia_library(std::string_view path);
// The same, but only under NVIDIA's own name for the shared library. libnccl-net.so, for one, is somebody's plug-in.
NvidiaLibrary nvidia_soname(std::string_view path);
std::vector<std::string_view> nvidia_stems_with(NvidiaLibrary::Trait trait);
// "cudnn" for the family "cuDNN".
std::string_view main_stem_of(std::string_view family);

// Whether mixed-libraries checks the file: it is part of cuDNN, cuBLAS, nvJitLink or NCCL.
bool is_in_checked_family(std::string_view path);
// libcudnn or libcublas, whose release frameworks compare with their own. Sites replace NCCL and nvJitLink on purpose.
bool is_judged_by_release(std::string_view path);
// Whether these are the parts of NVIDIA's "JIT" edition of cuDNN, which has only those that compile kernels.
bool is_jit_edition(const std::vector<std::string>& parts);
bool has_nvidias_kernels(std::string_view path);
bool is_driver_library(std::string_view name);
bool is_nvrtc(std::string_view name);
// libcudnn itself, and not one of its parts.
bool is_main_cudnn(std::string_view path);

// "libcudnn.so.9" for /lib/libcudnn.so.9.1.0.
std::string_view soname_of(std::string_view path);
// "9" for the same. Empty if the name has no version.
std::string_view major_version_of(std::string_view path);

}  // namespace gpushim
