// Whether a driver, or a compiler, supports a GPU at all.
#pragma once

#include <optional>
#include <string>

#include "model/findings/finding.h"
#include "model/images/verdict.h"

namespace gpushim::rules {

// driver-too-old or driver-too-new, if the target's driver cannot drive its GPU. `gpu` and `driver` are their names.
std::optional<Finding> check_gpu_support(const image::Target& target, const std::string& gpu,
                                         const std::string& driver);

// Whether the ptxas or NVRTC of a CUDA release builds for a GPU. Nothing when either is from after this release.
std::optional<bool> compiles_for(image::Version toolkit, int arch);

}  // namespace gpushim::rules
