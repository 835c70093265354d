#include "model/failed_start.h"

#include <dlfcn.h>

#include <algorithm>
#include <cerrno>

#include "base/files.h"
#include "base/text.h"
#include "formats/image/releases.h"

namespace gpushim {
namespace {

// The leading numbers of a list such as "0,2,3".
std::vector<int> gpu_numbers(std::string_view list) {
  std::vector<int> numbers;
  for (auto entry : split(list, ",")) {
    const auto number = take_number(entry);
    if (!number || !entry.empty()) break;
    numbers.push_back(*number);
  }
  return numbers;
}

// Slurm writes the node's numbers, or under a device cgroup counts from 0.
bool selection_is_slurms(const std::vector<int>& selected, const std::vector<int>& granted) {
  int next = 0;
  return selected == granted ||
         (selected.size() == granted.size() && std::ranges::all_of(selected, [&](int each) { return each == next++; }));
}

}  // namespace

std::string FailedCall::text() const {
  return cat(name, " failed", device ? cat(" on GPU ", *device) : "", " with ", driver::describe(result));
}

bool FailedStart::sees_no_gpu() const {
  return no_gpu_can_be_visible(launcher.visible_devices, machine, call.depends_on_nodes());
}

bool FailedStart::lacks_gpu_nodes() const {
  return machine.nodes_listed && machine.gpu_nodes == 0 && call.depends_on_nodes();
}

const sys::RefusedNode* FailedStart::node_that_keeps_user_out() const {
  // Some schedulers withhold GPUs by their files' permissions.
  if (!machine.refuses_all_gpus() || (launcher.in_slurm_job && launcher.gpus_granted.empty())) return nullptr;
  const auto found = std::ranges::find(machine.refused_gpus, EACCES, &sys::RefusedNode::error);
  return found != machine.refused_gpus.end() ? &*found : nullptr;
}

bool FailedStart::container_lost_gpus() const {
  // A scheduler that withholds GPUs leaves the shared nodes open.
  return launcher.in_container && machine.refuses_all_gpus() && !machine.refused_shared.empty() &&
         machine.refused_shared.front().error == EPERM;
}

std::vector<int> granted_numbers(const sys::Launcher& launcher) {
  return gpu_numbers(std::string_view(launcher.gpus_granted).substr(launcher.gpus_granted.find('=') + 1));
}

bool lacks_granted_gpu(const sys::Launcher& launcher, const sys::Machine& machine) {
  const std::vector<int> granted = granted_numbers(launcher);
  // A container's /dev holds only what it was passed.
  return !granted.empty() && machine.gpu_nodes > 0 && !machine.one_node_for_all && !launcher.in_container &&
         std::ranges::max(granted) >= machine.gpu_nodes &&
         selection_is_slurms(gpu_numbers(launcher.visible_devices.value_or("")), granted);
}

std::string AbsentDriver::refused_file() const {
  // The complaint starts with the path when the loader found a file, and with the bare name when it found none.
  const std::string start = complaint.substr(0, complaint.find(": "));
  return contains(start, "/") ? start : "";
}

std::optional<AbsentDriver> find_driver_absent() {
  // The loader searches even with RTLD_NOLOAD, and reports an error only if it finds no file that it could load.
  if (void* loaded = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(loaded);
    return std::nullopt;
  }
  const char* error = dlerror();
  if (error == nullptr) return std::nullopt;
  AbsentDriver absent{error, sys::read_machine(), sys::in_container()};
  // Out of descriptors, say, which the loader would have been too.
  return absent.machine.nodes_listed ? std::optional(std::move(absent)) : std::nullopt;
}

Finding no_driver(const AbsentDriver& absent, Severity with_gpu, bool was_given_gpu) {
  // WSL 2 has its node for any maker's GPU, so there it takes a libcuda to show one of NVIDIA's.
  const bool has_gpu = absent.machine.usable_gpus > 0 &&
                       (absent.machine.platform != sys::Platform::wsl || !absent.refused_file().empty() ||
                        sys::exists("/usr/lib/wsl/lib/libcuda.so.1"));
  return {"no-driver",
          has_gpu || was_given_gpu ? with_gpu : Severity::note,
          "the NVIDIA driver's libcuda.so.1 cannot be loaded",
          {},
          {{"evidence", absent.complaint}}};
}

Finding stub_driver(const std::string& file, Severity severity) {
  return {"stub-driver",
          severity,
          "the CUDA toolkit's stub was loaded in place of the driver, so every call fails with 34",
          {},
          {{"file", file}}};
}

OldDriver old_driver(image::Version driver, int runtime_major, const std::string& driver_file) {
  return {driver, runtime_major,
          with_surroundings({"cuInit", driver::Stage::init, driver::system_driver_mismatch, {}, {}, driver_file})};
}

Finding driver_too_old(image::Version driver, int runtime_major, const std::string& file) {
  const auto branch = image::first_driver_for({runtime_major, 0});
  return {
      "driver-too-old",
      Severity::error,
      cat("the driver supports CUDA ", driver.text(), ", which is too old for the CUDA ", runtime_major, " runtime"),
      cat("install a build for CUDA ", driver.major, ", or update the driver"),
      {{"file", unless_empty(file)},
       {"found", "a driver for CUDA " + driver.text()},
       {"needs", branch ? cat("driver ", *branch, " or later") : cat("a driver for CUDA ", runtime_major)}},
      cat(runtime_major)};
}

}  // namespace gpushim
