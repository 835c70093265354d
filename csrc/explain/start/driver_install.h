// Faults of the driver's installation that no driver call reports. The live guard and `doctor` share these rules.
#pragma once

#include <optional>
#include <string>

#include "formats/image/image.h"
#include "model/findings/finding.h"

namespace gpushim::rules {

// no-driver, if the dynamic loader cannot load libcuda.so.1. Nothing is loaded, but it takes the loader's lock.
std::optional<Finding> check_driver_present();

// driver-too-old, for a file that was built with this major version of CUDA. The driver need not be this machine's.
std::optional<Finding> check_file_age(image::Version driver, int built_for, const std::string& file, Severity severity);
// driver-too-old, if a runtime of this major version refuses the driver. Either file may be empty, but only with
// `driver_file`, the libcuda that was loaded, can it name one that hides the machine's newer own.
std::optional<Finding> check_driver_age(image::Version driver, int runtime_major, const std::string& runtime_file,
                                        const std::string& driver_file = "");

// jit-disabled, if a library of this libcuda's PTX compiler is missing or of another version. Not every driver needs
// all that it names, so ask only once compiling has failed.
std::optional<Finding> check_driver_compiler(const std::string& driver_file);

}  // namespace gpushim::rules
