// The GPU frameworks that have advice of their own, and the libraries by which they are known.
#pragma once

#include <string_view>

#include "base/text.h"

namespace gpushim {

struct Frameworks {
  bool pytorch = false;
  bool jax = false;
  bool tensorflow = false;

  // Adds the one that `path` is the GPU library of, if any.
  void note(std::string_view path) {
    const std::string_view name = file_name(path);
    pytorch |= name.starts_with("libtorch_cuda");
    jax |= name.starts_with("xla_cuda_plugin");
    tensorflow |= name.starts_with("libtensorflow_framework");
  }
};

}  // namespace gpushim
