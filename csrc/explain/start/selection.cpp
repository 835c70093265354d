// Causes that lie in which GPUs the process chose, by CUDA_VISIBLE_DEVICES or by number.

#include "base/text.h"
#include "explain/start/checks.h"

namespace gpushim::rules::start {
namespace {

std::string numbers_for(int gpus) { return gpus <= 1 ? "0" : cat("0 to ", gpus - 1); }

Value origin_of_variable(sys::Setter setter) {
  switch (setter) {
    case sys::Setter::ray:
      return "this is a Ray worker, and Ray empties it for a task or actor that asks for no GPU";
    case sys::Setter::slurm:
      return "Slurm sets that for a job that asks for no GPU";
    case sys::Setter::program:
      return "the program set it, after it started";
    case sys::Setter::inherited:
      return "it was already set when this process started";
    default:
      return {};
  }
}

Fields selection_details(const sys::Machine& machine, sys::Setter setter) {
  std::string found =
      cat("GPU ", numbers_for(machine.usable_gpus), machine.uuids.empty() ? "" : "; ", join(machine.uuids));
  if (!machine.refused_gpus.empty())
    found += cat("; ", machine.refused_gpus.size(), " more that this process may not open");
  return {{"found", machine.usable_gpus > 0 ? Value(found) : Value()}, {"why", origin_of_variable(setter)}};
}

// The driver cannot be asked from inside its log, so there it is an upper limit.
std::optional<int> gpus_seen(const Scene& scene) {
  return scene.call.device_count ? scene.call.device_count
                                 : sys::most_gpus_visible(scene.launcher.visible_devices, scene.machine);
}

std::string view_of(const Scene& scene, int gpus) {
  const auto& value = scene.launcher.visible_devices;
  return cat("this process sees ", scene.call.device_count || gpus <= 1 ? "" : "at most ", gpus,
             gpus == 1 ? " GPU" : " GPUs", value ? cat(" (CUDA_VISIBLE_DEVICES=", *value, ')') : "");
}

}  // namespace

Answer gpus_hidden(const Scene& scene) {
  if (scene.selection() != sys::Selection::hidden) return {};
  const sys::Setter setter = scene.launcher.setter;
  return shown(Blame::nobody, cat("CUDA_VISIBLE_DEVICES=", *scene.launcher.visible_devices, " hides every GPU"),
               setter == sys::Setter::ray     ? "if it needs a GPU, ask for one: @ray.remote(num_gpus=1)"
               : setter == sys::Setter::slurm ? "if it needs a GPU, ask for one: --gpus=1"
                                              : "nothing, if that is meant; otherwise unset it",
               selection_details(scene.machine, setter));
}

Answer bad_selection(const Scene& scene) {
  using enum sys::Selection;
  const sys::Selection selection = scene.selection();
  if (selection == some) return {};
  const std::string numbers = numbers_for(scene.machine.usable_gpus);
  return shown(Blame::job, cat("CUDA_VISIBLE_DEVICES=", *scene.launcher.visible_devices, " selects no GPU"),
               selection == quoted         ? "remove the quotes from its value"
               : selection == repeated     ? "name each GPU once"
               : selection == out_of_range ? cat("use ", numbers, "; a scheduler numbers a job's GPUs from 0")
                                           : cat("use ", numbers, ", or a UUID from `nvidia-smi -L`"),
               selection_details(scene.machine, scene.launcher.setter));
}

Answer rank_beyond_gpus(const Scene& scene) {
  const auto& rank = scene.launcher.local_rank;
  const auto gpus = gpus_seen(scene);
  if (!rank || !gpus || rank->number < *gpus || scene.call.device.value_or(rank->number) != rank->number) return {};
  const std::string why =
      cat(view_of(scene, *gpus), ", but its local rank is ", rank->number, " (", rank->variable, ')');
  const std::string& binding = scene.launcher.binding_per_task;
  if (binding.empty() || rank->variable != "SLURM_LOCALID") {
    return shown(Blame::job, why,
                 "start no more ranks on a host than they see GPUs; if each is shown only its own, use GPU 0");
  }
  return shown(Blame::job, cat(why, "; Slurm shows each task only its own GPUs (", binding, ')'),
               cat("use GPU ", numbers_for(*gpus), " in every task, or replace --gpus-per-task with --gpus-per-node"));
}

Answer ordinal_beyond_gpus(const Scene& scene) {
  const auto gpus = gpus_seen(scene);
  if (!gpus) return possible("a GPU's number that is too high", "compare it with the count that CUDA gives");
  const auto device = scene.call.device;
  if (device && *device >= 0 && *device < *gpus) return ruled_out("a GPU's number that is too high");
  return shown(
      Blame::job, view_of(scene, *gpus),
      cat("use GPU ", numbers_for(*gpus), ": CUDA numbers the visible GPUs from 0, whatever the host calls them"));
}

}  // namespace gpushim::rules::start
