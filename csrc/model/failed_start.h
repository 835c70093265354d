// The facts of a CUDA that does not start, and the few judgements on them that a job needs without the explainer.
#pragma once

#include "formats/image/image.h"
#include "model/driver_errors.h"
#include "model/findings/finding.h"
#include "model/gpus.h"
#include "model/launcher.h"

namespace gpushim {

struct FailedCall {
  std::string name;
  driver::Stage stage;
  driver::Result result;
  std::optional<int> device = {};        // that the call named
  std::optional<int> device_count = {};  // by the driver's own answer
  std::string driver_file = {};
  bool needs_nodes = false;          // false for a driver that does not go through /dev
  bool driver_is_inherited = false;  // it was loaded before a fork, or before gpushim
  bool will_be_retried = false;
  std::string gpu_uuid = {};  // of `device`, if it is known
  GPUSHIM_MEMBERS(name, stage, result, device, device_count, driver_file, needs_nodes, driver_is_inherited,
                  will_be_retried, gpu_uuid)

  // "cuInit failed with 999 (CUDA_ERROR_UNKNOWN)"
  [[nodiscard]] std::string text() const;
  // With no GPU node in /dev, this failure means that there is no GPU to be had.
  [[nodiscard]] bool depends_on_nodes() const {
    return needs_nodes || result == driver::no_device || result == driver::invalid_device;
  }
};

// Limits on a process that can keep the driver from working.
struct Confinement {
  std::optional<uint64_t> address_limit;  // `ulimit -v`, in bytes
  bool shadow_gap_is_protected = false;   // by AddressSanitizer, as it is by default
  std::optional<bool> has_seccomp_filter = {};
  std::string refused_call = {};  // "memfd_create (Operation not permitted)": the driver needs it, and is refused
  GPUSHIM_MEMBERS(address_limit, shadow_gap_is_protected, has_seccomp_filter, refused_call)
};

// A failed call, with what its process saw at that moment.
struct FailedStart {
  FailedCall call;
  sys::Machine machine = {};
  sys::Launcher launcher = {};
  std::optional<Confinement> confinement = {};  // nothing when it was not read
  std::vector<std::string> libraries = {};      // where one's run path may have chosen a wrong libcuda
  GPUSHIM_MEMBERS(call, machine, launcher, confinement, libraries)

  // The process is sure to see no GPU, however long it waits.
  [[nodiscard]] bool sees_no_gpu() const;
  [[nodiscard]] bool lacks_gpu_nodes() const;
  [[nodiscard]] sys::Selection selection() const { return select_gpus(launcher.visible_devices, machine); }
  // A GPU's node whose permissions keep this user out, when no GPU is usable and no scheduler meant that. Else null.
  [[nodiscard]] const sys::RefusedNode* node_that_keeps_user_out() const;
  // The container has the GPUs' nodes, and its device cgroup has stopped allowing them.
  [[nodiscard]] bool container_lost_gpus() const;
};

// Reads the machine and the launcher.
inline FailedStart with_surroundings(FailedCall call) {
  return {std::move(call), sys::read_machine(), sys::read_launcher()};
}

// The node's own numbers for the GPUs that Slurm gave a process, whatever a cgroup hides.
std::vector<int> granted_numbers(const sys::Launcher& launcher);
// One of those is beyond the GPUs in /dev.
bool lacks_granted_gpu(const sys::Launcher& launcher, const sys::Machine& machine);
inline constexpr const char* compare_with_gres =
    "run on another node, and have an administrator compare `nvidia-smi -L` with this one's gres.conf";

// A libcuda.so.1 that the dynamic loader cannot load.
struct AbsentDriver {
  std::string complaint;  // the loader's
  sys::Machine machine;
  bool in_container = false;
  GPUSHIM_MEMBERS(complaint, machine, in_container)

  // The file that the loader found and refused. Empty when it found none.
  [[nodiscard]] std::string refused_file() const;
};

// Nothing is loaded, but it takes the loader's lock.
std::optional<AbsentDriver> find_driver_absent();
// It is a note on a machine without a GPU, unless the job was given one.
Finding no_driver(const AbsentDriver& absent, Severity with_gpu, bool was_given_gpu = false);

Finding stub_driver(const std::string& file, Severity severity);

// A driver of an older major version of CUDA than a runtime needs.
struct OldDriver {
  image::Version driver;
  int runtime_major;
  FailedStart start;  // as cuInit would have failed, if the libcuda in use hides a newer one
  GPUSHIM_MEMBERS(driver, runtime_major, start)
};

OldDriver old_driver(image::Version driver, int runtime_major, const std::string& driver_file);
// `file` holds the runtime, and may be empty.
Finding driver_too_old(image::Version driver, int runtime_major, const std::string& file);

}  // namespace gpushim
