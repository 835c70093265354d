#include "explain/start/driver_install.h"

#include <dlfcn.h>

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "explain/start/findings.h"
#include "machine/driver_files.h"
#include "model/images/verdict.h"
#include "model/launcher.h"

namespace gpushim::rules {
namespace {

constexpr const char* start_with_gpus = "start it with its GPUs (docker run --gpus all, apptainer --nv)";

struct Absence {
  std::string summary;
  std::string help;
  std::string file = {};
};

// A file of the right name that the loader refused, or passed over.
std::optional<Absence> unusable_libcuda(std::string_view complaint) {
  const std::string repair = sys::in_container()
                                 ? cat("remove it from the container's image, and ", start_with_gpus)
                                 : "remove it, or have an administrator reinstall the driver if it is the system's";
  // The loader's complaint starts with the path when it found a file, and with the bare name when it found none.
  const std::string refused(complaint.substr(0, complaint.find(": ")));
  if (contains(refused, "/")) {
    const sys::MappedFile file(refused);
    const bool empty = !file.error() && file.bytes().empty();
    return Absence{empty ? "libcuda.so.1 is an empty file" : "libcuda.so.1 was found, but cannot be loaded", repair,
                   refused};
  }
  for (const std::string& path : sys::find_driver_files("libcuda.so.1")) {
    if (sys::exists(path)) continue;
    return Absence{cat("libcuda.so.1 is a link to ", sys::link_target(path), ", which does not exist"), repair, path};
  }
  return std::nullopt;
}

Absence missing_libcuda(const sys::Machine& machine) {
  if (const std::string own = sys::machines_own_libcuda(machine); !own.empty()) {
    const auto home = directory_name(own);
    if (sys::exists(cat(home, "/libcuda.so.1"))) {
      return {"the driver's libcuda.so.1 is not on the library path", cat("add ", home, " to LD_LIBRARY_PATH"), own};
    }
    return {"the driver's libcuda is installed, but has no link named libcuda.so.1",
            cat("run `ldconfig ", home, "` as root"), own};
  }
  if (machine.platform == sys::Platform::wsl && !sys::in_container()) {
    return {"this is WSL 2, and Windows provides no libcuda.so.1",
            "if the computer has an NVIDIA GPU, install its driver in Windows, and none in Linux"};
  }
  if (machine.usable_gpus > 0) {
    return {"this machine has a GPU, but libcuda.so.1 cannot be found",
            sys::in_container() ? cat("this container lacks the driver's libraries: ", start_with_gpus,
                                      ", with `compute` in NVIDIA_DRIVER_CAPABILITIES if that is set")
                                : "install the driver's libraries, or add their directory to LD_LIBRARY_PATH"};
  }
  if (!sys::in_container() && !sys::drivers_of_cards().empty()) {
    return {"this machine has an NVIDIA GPU, but no libcuda.so.1; CUDA reports that as error 35",
            "have an administrator install NVIDIA's driver"};
  }
  return {"there is no NVIDIA driver and no GPU here; CUDA reports that as error 35",
          cat("if this is a container, ", start_with_gpus)};
}

// The newest CUDA that the kernel module's own libcuda supports.
std::optional<image::Version> cuda_of_module(const sys::Machine& machine) {
  std::string_view version = machine.module_version;
  const auto branch = machine.platform == sys::Platform::plain ? take_number(version) : std::nullopt;
  return branch ? image::cuda_of_driver(*branch) : std::nullopt;
}

Finding too_old(image::Version driver, int runtime_major, const std::string& file,
                Severity severity = Severity::error) {
  const auto branch = image::first_driver_for({runtime_major, 0});
  return {
      "driver-too-old",
      severity,
      cat("the driver supports CUDA ", driver.text(), ", which is too old for the CUDA ", runtime_major, " runtime"),
      cat("install a build for CUDA ", driver.major, ", or update the driver"),
      {{"file", unless_empty(file)},
       {"found", "a driver for CUDA " + driver.text()},
       {"needs", branch ? cat("driver ", *branch, " or later") : cat("a driver for CUDA ", runtime_major)}},
      cat(runtime_major)};
}

}  // namespace

std::optional<Finding> check_driver_present() {
  // The loader searches even so, and reports an error only if it finds no file that it could load.
  if (void* loaded = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(loaded);
    return std::nullopt;
  }
  const char* error = dlerror();
  if (error == nullptr) return std::nullopt;
  const std::string complaint = error;
  const sys::Machine machine = sys::read_machine();
  if (!machine.nodes_listed) return std::nullopt;  // out of descriptors, say, which the loader would have been too
  const auto unusable = unusable_libcuda(complaint);
  const Absence absence = unusable ? *unusable : missing_libcuda(machine);
  // WSL 2 has its node for any maker's GPU.
  const bool has_gpu = machine.usable_gpus > 0 && (machine.platform != sys::Platform::wsl || !absence.file.empty());
  return Finding{"no-driver",
                 has_gpu ? Severity::error : Severity::note,
                 absence.summary,
                 absence.help,
                 {{"file", unless_empty(absence.file)}, {"evidence", complaint}}};
}

std::optional<Finding> check_driver_age(image::Version driver, int runtime_major, const std::string& runtime_file,
                                        const std::string& driver_file) {
  if (driver.major >= runtime_major) return std::nullopt;
  Finding finding = too_old(driver, runtime_major, runtime_file);
  const sys::Machine machine = sys::read_machine();
  const auto modules_cuda = cuda_of_module(machine);
  const std::string version = sys::driver_version_of(driver_file);
  const std::string found = cat("libcuda ", version, version.empty() ? "" : " ", "for CUDA ", driver.text());
  if (modules_cuda) set_field(finding.details, {"found", cat(found, ", kernel module ", machine.module_version)});
  if (machine.platform == sys::Platform::wsl) finding.help += " in Windows";
  if (machine.platform == sys::Platform::jetson) finding.help += ", which comes with JetPack";
  const bool machine_is_new_enough = modules_cuda && modules_cuda->major >= runtime_major;
  const bool other_platforms = machine.platform != sys::Platform::plain && !version.empty();
  if (!machine_is_new_enough && !other_platforms) return finding;

  // The wrong libcuda was loaded. cuInit would have said so with 803, had the runtime got that far.
  finding.summary = cat("the libcuda that was loaded is for CUDA ", driver.text(), ", too old for the CUDA ",
                        runtime_major, " runtime, and is not this machine's own");
  set_field(finding.details, {"needs", Value()});
  if (driver_file.empty()) {
    finding.help = "find it with LD_DEBUG=libs, and take its directory off the library path";
    return finding;
  }
  set_field(finding.details, {"file", driver_file});
  const FailedCall call{"cuInit", driver::Stage::init, driver::system_driver_mismatch, {}, {}, driver_file};
  return with_diagnosis(std::move(finding), diagnose(call, machine));
}

std::optional<Finding> check_file_age(image::Version driver, int built_for, const std::string& file,
                                      Severity severity) {
  if (driver.major >= built_for) return std::nullopt;
  Finding finding = too_old(driver, built_for, file, severity);
  finding.summary =
      cat(file_name(file), " is built for CUDA ", built_for, ", but the driver supports CUDA ", driver.text());
  return finding;
}

std::optional<Finding> check_driver_compiler(const std::string& driver_file) {
  const std::string version = sys::driver_version_of(driver_file);
  std::vector<std::string> faults;
  for (const std::string& part : sys::compiler_parts_of(driver_file)) {
    const auto copies = sys::find_driver_files(part);
    const auto first = std::ranges::find_if(copies, sys::exists);
    const std::string found = first != copies.end() ? sys::driver_version_of(*first) : "";
    if (first == copies.end()) faults.push_back(part + " cannot be found");
    if (!found.empty() && !version.empty() && found != version) faults.push_back(cat(*first, " is of driver ", found));
  }
  if (faults.empty()) return std::nullopt;
  return Finding{"jit-disabled",
                 Severity::warning,
                 "the driver's PTX compiler is incomplete, so only kernels that were built for this GPU can run",
                 sys::is_driver_directory(std::string(directory_name(driver_file)))
                     ? "install all of this driver's libraries, or pass them all to the container"
                     : cat("put the rest of this driver's libraries in ", directory_name(driver_file),
                           ", or take that off the library path"),
                 {{"file", driver_file}, {"evidence", join(faults, "; ")}}};
}

}  // namespace gpushim::rules
