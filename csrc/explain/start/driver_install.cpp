#include "explain/start/driver_install.h"

#include <algorithm>

#include "base/text.h"
#include "explain/start/checks.h"
#include "explain/start/findings.h"
#include "formats/image/releases.h"

namespace gpushim::rules {
namespace {

using start::start_with_gpus;

struct Absence {
  std::string summary;
  std::string help;
  std::string file = {};
};

// A file of the right name that the loader refused, or passed over.
std::optional<Absence> unusable_libcuda(const AbsentDriver& absent, const HostState& host) {
  const std::string repair = absent.in_container
                                 ? cat("remove it from the container's image, and ", start_with_gpus)
                                 : "remove it, or have an administrator reinstall the driver if it is the system's";
  if (const std::string refused = absent.refused_file(); !refused.empty()) {
    return Absence{host.refused_libcuda_is_empty ? "libcuda.so.1 is an empty file"
                                                 : "libcuda.so.1 was found, but cannot be loaded",
                   repair, refused};
  }
  if (host.dangling_link.empty()) return std::nullopt;
  return Absence{cat("libcuda.so.1 is a link to ", host.dangling_target, ", which does not exist"), repair,
                 host.dangling_link};
}

Absence missing_libcuda(const AbsentDriver& absent, const HostState& host) {
  const sys::Machine& machine = absent.machine;
  if (const std::string& own = host.own_libcuda; !own.empty()) {
    const auto home = directory_name(own);
    if (host.own_libcuda_has_link) {
      return {"the driver's libcuda.so.1 is not on the library path", cat("add ", home, " to LD_LIBRARY_PATH"), own};
    }
    return {"the driver's libcuda is installed, but has no link named libcuda.so.1",
            cat("run `ldconfig ", home, "` as root"), own};
  }
  if (machine.platform == sys::Platform::wsl && !absent.in_container) {
    return {"this is WSL 2, and Windows provides no libcuda.so.1",
            "if the computer has an NVIDIA GPU, install its driver in Windows, and none in Linux"};
  }
  if (machine.usable_gpus > 0) {
    return {"this machine has a GPU, but libcuda.so.1 cannot be found",
            absent.in_container ? cat("this container lacks the driver's libraries: ", start_with_gpus,
                                      ", with `compute` in NVIDIA_DRIVER_CAPABILITIES if that is set")
                                : "install the driver's libraries, or add their directory to LD_LIBRARY_PATH"};
  }
  if (!absent.in_container && !host.drivers_of_cards.empty()) {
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

}  // namespace

Finding explain_absent_driver(Finding plain, const AbsentDriver& absent, const HostState& host) {
  const Absence absence = unusable_libcuda(absent, host).value_or(missing_libcuda(absent, host));
  plain.summary = absence.summary;
  plain.help = absence.help;
  plain.details.push_back({"file", unless_empty(absence.file)});
  return plain;
}

Finding explain_old_driver(Finding plain, const OldDriver& old, const HostState& host) {
  Finding finding = std::move(plain);
  const auto& [driver, runtime_major, failure] = old;
  const sys::Machine& machine = failure.machine;
  const std::string& driver_file = failure.call.driver_file;
  const auto modules_cuda = cuda_of_module(machine);
  const std::string& version = host.libcuda.version;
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
  return with_diagnosis(std::move(finding), diagnose(failure, host));
}

}  // namespace gpushim::rules
