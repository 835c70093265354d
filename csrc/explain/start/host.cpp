// Causes that lie in the machine: its daemons and its kernel modules.

#include "base/text.h"
#include "explain/start/checks.h"

namespace gpushim::rules::start {
namespace {

constexpr const char* mps_log = "MPS's control.log, by default in /var/log/nvidia-mps";

bool uses_uvm(const Scene& scene) { return scene.machine.platform == sys::Platform::plain; }

}  // namespace

Answer mps_permissions(const Scene& scene) {
  const std::string& obstacle = scene.host.mps_obstacle;
  if (obstacle.empty()) return ruled_out("the permissions of " + scene.host.mps_directory);
  return shown(
      Blame::job,
      cat("the permissions of ", obstacle, " keep this user (uid ", scene.host.uid, ") from MPS's control socket"),
      "have its owner open it to this user, or move CUDA_MPS_PIPE_DIRECTORY for the daemon and its clients");
}

Answer mps_full(const Scene& /*scene*/) {
  return shown(Blame::job, "the MPS server has no room for another client",
               "run fewer processes on this GPU at once, or lower CUDA_DEVICE_MAX_CONNECTIONS");
}

Answer mps_server(const Scene& scene) {
  return possible(cat("an MPS server that failed to start, or serves another user",
                      scene.launcher.in_container ? ", or that this container cannot reach without --ipc=host" : ""),
                  cat("read ", mps_log));
}

Answer fabric_manager(const Scene& scene) {
  const auto runs = scene.host.fabric_manager_runs();
  if (runs == true) return ruled_out("a fabric manager that is not running");
  if (!runs || !scene.host.has_nvswitch) {
    return possible("a fabric manager that is not running, or not of the driver's version",
                    "on the host, check `systemctl status nvidia-fabricmanager`");
  }
  return shown(Blame::machine, "this machine has NVSwitches, and the fabric manager is not running",
               "have an administrator run `systemctl start nvidia-fabricmanager`; it must be of the driver's version");
}

Answer fabric_state(const Scene& scene) {
  const bool for_multicast = scene.call.name.starts_with("cuMulticast");
  return possible("an NVLink fabric that is still starting, or has failed",
                  cat("check the Fabric section of `nvidia-smi -q`",
                      for_multicast ? "; NCCL_NVLS_ENABLE=0 makes NCCL do without multicast" : ""));
}

Answer suspended(const Scene& scene) {
  if (!uses_uvm(scene)) return {};
  const auto times = scene.host.times_suspended;
  if (times == 0) return ruled_out("a suspend");
  if (!times) {
    return possible("a suspend, which can leave nvidia_uvm unusable until it is reloaded",
                    "`journalctl -k -g 'PM: suspend'` shows whether there was one");
  }
  return shown(Blame::machine,
               "this machine has been suspended since it started, which likely left nvidia_uvm unusable",
               "have an administrator run `rmmod nvidia_uvm && modprobe nvidia_uvm`");
}

Answer hmm(const Scene& scene) {
  if (!uses_uvm(scene)) return {};
  if (scene.host.hmm_is_disabled) return ruled_out("HMM");
  return possible("HMM (nvidia_uvm's shared addressing), which fails on some kernels",
                  "if every program fails so, have an administrator try nvidia_uvm's option uvm_disable_hmm=1");
}

Answer memory_full(const Scene& scene) {
  if (!scene.confinement || scene.confinement->address_limit)
    return possible("a GPU whose memory is full", "see `nvidia-smi`");
  return shown(Blame::job, "the GPU has too little free memory", "stop the holders, or choose another GPU");
}

Answer unlicensed(const Scene& /*scene*/) {
  return shown(Blame::machine, "this virtual GPU has no licence",
               "have an administrator check the licence in `nvidia-smi -q`, and the nvidia-gridd service");
}

Answer windows_driver(const Scene& scene) {
  if (scene.machine.platform != sys::Platform::wsl) return {};
  return possible("an old or just updated NVIDIA driver in Windows, as this is WSL 2",
                  "see whether `nvidia-smi` works in Windows, and here after `wsl --shutdown`");
}

Answer gpu_fault(const Scene& scene) {
  if (scene.machine.platform == sys::Platform::wsl) return {};
  return possible("a fault of the GPU or its kernel module",
                  uses_uvm(scene) ? "have an administrator check `nvidia-smi`, and `dmesg` for Xid messages"
                                  : "have an administrator check `dmesg` for nvgpu's messages");
}

}  // namespace gpushim::rules::start
