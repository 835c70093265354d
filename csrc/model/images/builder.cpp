#include "model/images/builder.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "model/nvidia_libraries.h"

namespace gpushim::rules {
namespace {

bool is_nvidias(std::string_view path) {
  // Other packages bundle NVIDIA's libraries, so a file's name counts as well as its place.
  return contains(path, "-packages/nvidia/") || contains(path, ".whl/nvidia/") || has_nvidias_kernels(path) ||
         (contains(path, "cupti") && file_name(path) == "libcheckpoint.so");
}

}  // namespace

Builder builder_of(std::string_view path, std::span<const std::string_view> needed) {
  if (is_nvidias(path)) return Builder::nvidia;
  if (starts_with_any(file_name(path), {"libtorch_", "libc10"})) return Builder::pytorch;
  if (std::ranges::none_of(needed, is_torch_library)) return Builder::other;
  return contains(path, "-packages/torch/") ? Builder::pytorch : Builder::pytorch_extension;
}

bool is_torch_library(std::string_view path) { return starts_with_any(file_name(path), {"libc10", "libtorch"}); }

bool is_nvidias_package(std::string_view package) { return starts_with_any(package, {"nvidia_", "nvidia-"}); }

std::string_view name_of(Builder builder) {
  constexpr std::array names = {"", "NVIDIA", "PyTorch", "PyTorch extension", "the program"};
  return names[static_cast<size_t>(builder)];
}

}  // namespace gpushim::rules
