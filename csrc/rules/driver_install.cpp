#include "rules/driver_install.h"

#include <dlfcn.h>

#include "base/text.h"
#include "image/verdict.h"
#include "system/gpus.h"

namespace gpushim::rules {

std::optional<Finding> check_driver_present() {
  // The loader searches even so, and reports an error only if it finds no file.
  if (void* loaded = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(loaded);
    return std::nullopt;
  }
  const char* error = dlerror();
  if (error == nullptr) return std::nullopt;
  const Fields details = {{"evidence", error}};
  const sys::Machine machine = sys::read_machine();
  if (!machine.nodes_listed) return std::nullopt;  // out of descriptors, say, which the loader would have been too
  if (machine.usable_gpus > 0) {
    return Finding{"no-driver", Severity::error, "this machine has a GPU, but libcuda.so.1 cannot be found",
                   "install the driver's libraries, or add their directory to LD_LIBRARY_PATH", details};
  }
  return Finding{"no-driver", Severity::note,
                 "there is no NVIDIA driver and no GPU here; CUDA reports that as error 35",
                 "if this is a container, start it with its GPUs (docker run --gpus all, apptainer --nv)", details};
}

std::optional<Finding> check_driver_age(image::Version driver, int runtime_major, const std::string& runtime_file) {
  if (driver.major >= runtime_major) return std::nullopt;
  const auto branch = image::first_driver_for({runtime_major, 0});
  const std::string module = sys::read_machine().module_version;
  const std::string needed = branch ? cat("driver ", *branch, " or later") : cat("a driver for CUDA ", runtime_major);
  return Finding{
      "driver-too-old",
      Severity::error,
      cat("the driver supports CUDA ", driver.text(), ", which is too old for the CUDA ", runtime_major, " runtime"),
      cat("install a build for CUDA ", driver.major, ", or update the driver"),
      {{"file", runtime_file.empty() ? Value() : Value(runtime_file)},
       {"found", cat(module.empty() ? "a driver" : "driver " + module, " for CUDA ", driver.text())},
       {"needs", needed}},
      cat(runtime_major)};
}

std::optional<Finding> check_file_age(image::Version driver, int built_for, const std::string& file) {
  auto finding = check_driver_age(driver, built_for, file);
  if (!finding) return std::nullopt;
  finding->summary =
      cat(file_name(file), " is built for CUDA ", built_for, ", but the driver supports CUDA ", driver.text());
  set_field(finding->details, {"found", "a driver for CUDA " + driver.text()});
  return finding;
}

}  // namespace gpushim::rules
