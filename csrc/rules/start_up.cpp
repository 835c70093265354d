#include "rules/start_up.h"

#include "base/environment.h"
#include "base/text.h"
#include "system/library_file.h"

namespace gpushim::rules {
namespace {

using driver::Result;
using driver::Stage;

std::string removal(const std::string& file, const sys::Route& route) {
  return route.variable.empty() ? cat("take ", directory_name(file), " out of run paths and /etc/ld.so.conf.d")
                                : cat("take ", route.entry, " out of ", route.variable);
}

}  // namespace

Cause likely_cause(Result result, Stage stage, const sys::Machine& machine) {
  if (result == driver::out_of_memory) {
    return {"other processes likely hold the GPU's memory", "stop the holders, or choose another GPU"};
  }
  if (result == driver::device_unavailable) {
    return {"the GPU is likely in exclusive mode, and in use",
            "choose another GPU, or have an administrator run `nvidia-smi -c DEFAULT`"};
  }
  if (result == 802) {
    return {"the fabric manager is likely not running",
            "have an administrator run `systemctl start nvidia-fabricmanager`"};
  }
  if (result == 919) {
    return {"the GPU fabric is not ready yet",
            "raise GPUSHIM_RETRY, or have an administrator check the Fabric section of `nvidia-smi -q`"};
  }
  if (result >= 805 && result <= 809) {
    return {"the MPS server is likely down or full", "check nvidia-cuda-mps-control, and CUDA_MPS_PIPE_DIRECTORY"};
  }
  if (stage == Stage::init && machine.gpu_nodes > 0 && !machine.has_uvm_node) {
    return {"/dev/nvidia-uvm is missing",
            "have an administrator run `nvidia-modprobe -u -c 0`, and pass that device to the container if in one"};
  }
  if (stage == Stage::init && result != driver::no_device) {
    return {"the nvidia_uvm kernel module is likely in a bad state, as after a suspend",
            "have an administrator run `rmmod nvidia_uvm && modprobe nvidia_uvm`"};
  }
  return {
      "the driver likely cannot reach the GPU",
      "start the job again; if that fails too, have an administrator check `nvidia-smi`, and `dmesg` for Xid messages"};
}

Finding stub_driver(const std::string& file, std::span<const std::string> others) {
  const sys::Route route = sys::route_to(file, others);
  return {"stub-driver",
          Severity::error,
          "the CUDA toolkit's stub was loaded in place of the driver, so every call fails with 34",
          removal(file, route),
          {{"file", file}, {"why", "found through " + route.text}}};
}

Finding driver_mismatch(Result result, const std::string& file, std::span<const std::string> others, bool only_tried) {
  // The real file is named for its version, as in libcuda.so.580.65.06.
  const std::string real = sys::real_path(file);
  const auto name = file_name(real);
  const auto version = name.substr(std::min(name.size(), std::string_view("libcuda.so.").size()));
  const std::string module = sys::read_machine().module_version;
  const sys::Route route = sys::route_to(file, others);
  const bool shadows = result == driver::compat_not_supported || real.find("compat") != std::string::npos;
  return {"driver-mismatch",
          only_tried ? Severity::note : Severity::error,
          cat("libcuda does not match the kernel module: ", driver::describe(result)),
          shadows ? removal(file, route) + ", so that the host's own libcuda wins"
                  : "have an administrator restart the machine, which likely had its driver updated",
          {{"file", file},
           {"found", cat("libcuda ", version.find('.') != std::string_view::npos ? version : "of unknown version",
                         ", kernel module ", module.empty() ? "of unknown version" : module)},
           {"why", "found through " + route.text},
           {"error", result},
           {"user_caused", shadows || only_tried}},
          file};
}

std::optional<Finding> no_visible_device(Result result, const sys::Machine& machine, bool needs_nodes) {
  using enum sys::Selection;
  const auto value = variable("CUDA_VISIBLE_DEVICES");
  // With these codes the driver itself says that it found none.
  needs_nodes = needs_nodes || result == driver::no_device || result == driver::invalid_device;
  if (!sys::no_gpu_can_be_visible(value, machine, needs_nodes)) return std::nullopt;
  Finding finding{"no-visible-device", Severity::note, {}, {}, {{"value", value}, {"error", result}}};
  if (sys::no_gpu_can_be_visible(std::nullopt, machine, needs_nodes)) {
    const bool withheld = machine.gpu_nodes > 0;
    finding.summary = withheld ? "this process may not open any of this machine's GPUs" : "there is no GPU here";
    finding.help = withheld ? "ask the scheduler for one (srun --gpus=1), or check the permissions of /dev/nvidia*"
                            : "if this is a container, start it with its GPUs (docker run --gpus all, apptainer --nv)";
    return finding;
  }
  const sys::Selection selection = sys::select_gpus(value, machine);
  const std::string indexes = machine.usable_gpus <= 1 ? "0" : cat("0 to ", machine.usable_gpus - 1);
  finding.severity = selection == hidden ? Severity::note : Severity::error;
  finding.summary = cat("CUDA_VISIBLE_DEVICES=", *value, selection == hidden ? " hides every GPU" : " selects no GPU");
  finding.help = selection == hidden         ? "nothing, if that is meant"
                 : selection == quoted       ? "remove the quotes from its value"
                 : selection == repeated     ? "name each GPU once"
                 : selection == out_of_range ? cat("use ", indexes, "; a scheduler numbers a job's GPUs from 0")
                                             : cat("use ", indexes, ", or a UUID from `nvidia-smi -L`");
  if (machine.usable_gpus == 0) return finding;
  finding.details.push_back({"found", cat("GPU ", indexes, machine.uuids.empty() ? "" : "; ", join(machine.uuids))});
  return finding;
}

}  // namespace gpushim::rules
