// Causes that lie in the device nodes: one is missing, or this process may not open it.

#include <algorithm>
#include <cerrno>

#include "base/text.h"
#include "explain/start/checks.h"

namespace gpushim::rules::start {
namespace {

Answer permissions_of(const Scene& scene, const sys::RefusedNode& node) {
  const bool jetson = scene.machine.platform == sys::Platform::jetson;
  return shown(Blame::job, cat("the permissions of ", node.path, " keep this user (uid ", scene.host.uid, ") out"),
               cat("join the group that `ls -l ", node.path, "` shows", jetson ? ", usually video" : "",
                   scene.launcher.in_container ? " (docker run --group-add)" : ", and log in again"));
}

// NVIDIA's runtime hook opens the cgroup behind systemd's back, and systemd closes it again at its next reload.
Answer cgroup_of_container(const sys::RefusedNode& node) {
  return shown(
      Blame::machine, cat("this container has ", node.path, ", but its device cgroup refuses it"),
      "start the container again with its GPUs; a `systemctl daemon-reload` on the host can take them from one "
      "that is running, unless they were passed through CDI or with --device");
}

}  // namespace

Answer node_permissions(const Scene& scene) {
  const sys::RefusedNode* node = scene.node_that_keeps_user_out();
  return node != nullptr ? permissions_of(scene, *node) : Answer();
}

Answer container_lost_gpus(const Scene& scene) {
  return scene.container_lost_gpus() ? cgroup_of_container(scene.machine.refused_gpus.front()) : Answer();
}

Answer gpus_withheld(const Scene& scene) {
  if (!scene.machine.refuses_all_gpus()) return {};
  return shown(Blame::nobody, "this process may not open any of this machine's GPUs",
               scene.launcher.in_slurm_job
                   ? "Slurm gave this job or step none: ask for one (--gpus=1)"
                   : "ask the scheduler for one (srun --gpus=1), or run inside the job that has one");
}

Answer module_not_loaded(const Scene& scene) {
  if (!scene.lacks_gpu_nodes() || !scene.machine.module_version.empty()) return {};
  const auto& drivers = scene.host.drivers_of_cards;
  // vfio-pci keeps a card for a virtual machine.
  const auto idle = std::ranges::find_if(drivers, [](const auto& name) { return name.empty() || name == "nouveau"; });
  if (idle == drivers.end() || std::ranges::count(drivers, "nvidia") != 0) return {};
  if (!idle->empty()) {
    return shown(Blame::machine, "this machine's NVIDIA GPU is held by nouveau, which cannot run CUDA",
                 "have an administrator blacklist nouveau, install NVIDIA's kernel module and restart");
  }
  return shown(
      Blame::machine, "this machine has an NVIDIA GPU, but the nvidia kernel module is not loaded",
      "have an administrator run `modprobe nvidia`; it fails if the module is not built for this kernel, or not "
      "signed under Secure Boot");
}

Answer gpu_nodes_missing(const Scene& scene) {
  if (!scene.lacks_gpu_nodes()) return {};
  if (const std::string& granted = scene.launcher.gpus_granted; !granted.empty()) {
    return shown(Blame::job, cat("this job was given a GPU (", granted, "), but /dev has no node for it"),
                 scene.launcher.in_container ? cat("this is a container: ", start_with_gpus)
                                             : "have an administrator run `nvidia-modprobe -u -c 0`");
  }
  if (scene.machine.module_version.empty()) return {};
  if (scene.launcher.in_container)
    return shown(Blame::nobody, "this container was given none of the host's GPUs", start_with_gpus);
  return shown(Blame::nobody, "the nvidia kernel module is loaded, but /dev has no node for a GPU",
               "if this is a sandbox or a service with a private /dev, pass it /dev/nvidia*; otherwise see whether "
               "`nvidia-smi` finds a GPU, which creates the nodes when run as root");
}

Answer no_gpu(const Scene& scene) {
  if (!scene.lacks_gpu_nodes()) return {};
  return shown(Blame::nobody, "there is no GPU here", cat("if this is a container, ", start_with_gpus));
}

Answer shared_node_refused(const Scene& scene) {
  if (scene.machine.usable_gpus == 0) return {};
  if (scene.machine.refused_shared.empty()) {
    const auto& gpus = scene.machine.refused_gpus;
    if (gpus.empty()) return ruled_out("a device node's permissions");
    // A scheduler refuses the GPUs of other jobs, and CUDA does without them.
    return possible(cat("that this process may not open ", gpus.front().path),
                    "see whether this job should have that GPU");
  }
  const sys::RefusedNode& node = scene.machine.refused_shared.front();
  if (node.error == EACCES) return permissions_of(scene, node);
  if (node.error != EPERM) return {};
  if (scene.launcher.in_container) return cgroup_of_container(node);
  return shown(Blame::machine, cat("this process's device cgroup refuses ", node.path),
               "have an administrator allow that device to this job or service (DeviceAllow= in systemd)");
}

Answer shared_node_missing(const Scene& scene) {
  if (scene.machine.usable_gpus == 0) return {};
  if (scene.machine.missing_shared.empty()) return ruled_out("a missing device node");
  const std::string& node = scene.machine.missing_shared.front();
  const std::string create = scene.machine.platform == sys::Platform::jetson
                                 ? "have an administrator check `dmesg` for nvmap's messages"
                                 : "have an administrator run `nvidia-modprobe -u -c 0`";
  return shown(
      Blame::machine, node + " is missing",
      scene.launcher.in_container ? cat("pass it to the container; if the host lacks it too, ", create) : create);
}

}  // namespace gpushim::rules::start
