#include "explain/start/grant.h"

#include <algorithm>

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"
#include "explain/start/checks.h"
#include "machine/services.h"
#include "model/launcher.h"

namespace gpushim::rules {
namespace {

constexpr const char* compare_with_gres =
    "run on another node, and have an administrator compare `nvidia-smi -L` with this one's gres.conf";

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

// The node's own numbers for them, whatever a cgroup hides.
std::vector<int> granted_numbers() {
  const std::string setting = sys::gpus_granted();
  return gpu_numbers(std::string_view(setting).substr(setting.find('=') + 1));
}

// Slurm writes the node's numbers, or under a device cgroup counts from 0.
bool selection_is_slurms(const std::vector<int>& granted) {
  const std::vector<int> selected = gpu_numbers(environment("CUDA_VISIBLE_DEVICES"));
  int next = 0;
  return selected == granted ||
         (selected.size() == granted.size() && std::ranges::all_of(selected, [&](int each) { return each == next++; }));
}

// A container's /dev holds only what it was passed.
bool dev_lacks_one_of(const std::vector<int>& granted, const sys::Machine& machine) {
  return !granted.empty() && machine.gpu_nodes > 0 && !machine.one_node_for_all &&
         std::ranges::max(granted) >= machine.gpu_nodes && selection_is_slurms(granted) && !sys::in_container();
}

}  // namespace

start::Answer start::granted_gpu_refused(const Scene& scene) {
  const sys::Machine& machine = scene.machine;
  const std::string granted = sys::gpus_granted();
  if (machine.gpu_nodes == 0 || machine.usable_gpus > 0 || granted.empty()) return {};
  const auto is_in_dev = [&](int number) {
    return std::ranges::count(machine.refused_gpus, cat("/dev/nvidia", number), &sys::RefusedNode::path) != 0;
  };
  if (sys::in_container() && machine.refused_shared.empty() && std::ranges::none_of(granted_numbers(), is_in_dev)) {
    return shown(Blame::job, cat("this job was given a GPU (", granted, "), but its container was passed others"),
                 "start the container with the job's GPUs, or with NVIDIA_VISIBLE_DEVICES=all");
  }
  return shown(Blame::machine, cat("this job was given a GPU (", granted, "), but may not open any"),
               "have an administrator check the job's device cgroup, and that gres.conf names the right device files");
}

start::Answer start::granted_gpu_absent(const Scene& scene) {
  if (!dev_lacks_one_of(granted_numbers(), scene.machine)) return {};
  return shown(Blame::machine,
               cat("this job was given a GPU (", sys::gpus_granted(), ") beyond the ", scene.machine.gpu_nodes,
                   " that this node has"),
               compare_with_gres);
}

int gpus_lost_to(const Diagnosis& diagnosis, const sys::Machine& machine) {
  const auto granted = static_cast<int>(granted_numbers().size());
  // Whatever runs the container gave it these nodes.
  if (diagnosis.cause == "container-lost-gpus") return granted > 0 ? granted : machine.gpu_nodes;
  const bool lies_in_node = diagnosis.cause == "gpu-nodes-missing"
                                ? !sys::in_container()
                                : diagnosis.blame == Blame::machine && !diagnosis.cause.empty();
  return lies_in_node ? granted : 0;
}

std::optional<Finding> check_granted_gpus(int seen) {
  const std::vector<int> granted = granted_numbers();
  const auto selection = variable("CUDA_VISIBLE_DEVICES");
  // A healthy job leaves here, before any file is read.
  if (seen >= std::ssize(granted) || (selection && seen >= std::ssize(split(*selection, ",")))) return std::nullopt;
  // CUDA may show only one of several MIG instances, and an MPS client sees what its server does.
  if (contains(selection.value_or(""), "MIG-") || sys::exists(sys::mps_directory() + "/control")) return std::nullopt;

  const sys::Machine machine = sys::read_machine();
  int due = static_cast<int>(granted.size());
  if (!dev_lacks_one_of(granted, machine)) due = std::min(due, sys::most_gpus_visible(selection, machine).value_or(0));
  if (seen >= due) return std::nullopt;
  return Finding{"missing-gpu",
                 Severity::warning,
                 cat("CUDA shows only ", seen, " of the ", due, " GPUs that this process was given"),
                 compare_with_gres,
                 {{"evidence", cat(sys::gpus_granted(), selection ? cat("; CUDA_VISIBLE_DEVICES=", *selection) : "")},
                  {"gpus_missing", due - seen}}};
}

}  // namespace gpushim::rules
