// Faults of the driver's installation that no driver call reports. The live guard and `doctor` share these rules.
#pragma once

#include <optional>
#include <string>

#include "findings/finding.h"
#include "image/image.h"

namespace gpushim::rules {

// no-driver, if the dynamic loader cannot find libcuda.so.1. Nothing is loaded, but it takes the loader's lock.
std::optional<Finding> check_driver_present();

// driver-too-old, for a file that was built with this major version of CUDA. The driver need not be this machine's.
std::optional<Finding> check_file_age(image::Version driver, int built_for, const std::string& file);
// driver-too-old, if a runtime of this major version refuses the driver. `runtime_file` may be empty.
std::optional<Finding> check_driver_age(image::Version driver, int runtime_major, const std::string& runtime_file);

}  // namespace gpushim::rules
