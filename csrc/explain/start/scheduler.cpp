// Causes that lie in which GPUs the scheduler gave the job.

#include <algorithm>

#include "base/text.h"
#include "explain/start/checks.h"

namespace gpushim::rules::start {

Answer granted_gpu_refused(const Scene& scene) {
  const sys::Machine& machine = scene.machine;
  const std::string& granted = scene.launcher.gpus_granted;
  if (!machine.refuses_all_gpus() || granted.empty()) return {};
  const auto is_in_dev = [&](int number) {
    return std::ranges::count(machine.refused_gpus, cat("/dev/nvidia", number), &sys::RefusedNode::path) != 0;
  };
  if (scene.launcher.in_container && machine.refused_shared.empty() &&
      std::ranges::none_of(granted_numbers(scene.launcher), is_in_dev)) {
    return shown(Blame::job, cat("this job was given a GPU (", granted, "), but its container was passed others"),
                 "start the container with the job's GPUs, or with NVIDIA_VISIBLE_DEVICES=all");
  }
  return shown(Blame::machine, cat("this job was given a GPU (", granted, "), but may not open any"),
               "have an administrator check the job's device cgroup, and that gres.conf names the right device files");
}

Answer granted_gpu_absent(const Scene& scene) {
  if (!lacks_granted_gpu(scene.launcher, scene.machine)) return {};
  return shown(Blame::machine,
               cat("this job was given a GPU (", scene.launcher.gpus_granted, ") beyond the ", scene.machine.gpu_nodes,
                   " that this node has"),
               compare_with_gres);
}

}  // namespace gpushim::rules::start
