#include "model/launcher.h"

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"
#include "model/findings/identity.h"

namespace gpushim::sys {
namespace {

// "NAME=value" for the first of these that has a value.
std::string first_setting(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const auto value = environment(name); !value.empty()) return cat(name, '=', value);
  }
  return "";
}

// Enroot, which Pyxis runs too, sets no variable. It mounts its lock file in the container's root.
bool in_enroot() { return exists("/.lock") && contains(read_file("/proc/self/mountinfo"), " /.lock "); }

int entries_in(const char* name) { return static_cast<int>(split(environment(name), ",").size()); }

// A job inherits the lists of the job that submitted it, and a step those of its batch script. SLURM_GPUS_ON_NODE is
// the one that Slurm always sets or clears. Where it binds tasks to GPUs, the step's list is only this task's share.
bool is_current(const char* list) {
  auto text = environment("SLURM_GPUS_ON_NODE");
  const int on_node = take_number(text).value_or(0);
  const int listed = entries_in(list);
  return listed > 0 && (listed == on_node || (listed < on_node && listed == entries_in("CUDA_VISIBLE_DEVICES")));
}

bool in_slurm_job() { return !environment("SLURM_JOB_ID").empty(); }

std::optional<LocalRank> local_rank() {
  // Innermost launcher first: torchrun under srun numbers its own workers.
  for (const char* name : {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    auto text = environment(name);
    if (const auto number = take_number(text); number && text.empty()) return LocalRank{name, *number};
  }
  return std::nullopt;
}

Setter setter_of_visible_devices() {
  const auto value = variable("CUDA_VISIBLE_DEVICES");
  if (!value) return Setter::unknown;
  const bool ray_sets_it = variable("RAY_RAYLET_PID") && !variable("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES");
  if (ray_sets_it && value->empty()) return Setter::ray;
  if (in_slurm_job() && value == "NoDevFiles") return Setter::slurm;
  // The kernel shows the environment as of exec, unless the program has written its title over it.
  const std::string at_exec = '\0' + read_file("/proc/self/environ");
  if (!contains(at_exec, "=") || contains(at_exec, std::string_view("\0\0", 2))) return Setter::unknown;
  return contains(at_exec, cat('\0', "CUDA_VISIBLE_DEVICES=", *value, '\0')) ? Setter::inherited : Setter::program;
}

}  // namespace

bool in_container() {
  return exists("/.dockerenv") || exists("/run/.containerenv") || exists("/.singularity.d") || in_enroot() ||
         !first_setting({"KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER", "SINGULARITY_CONTAINER", "container"})
              .empty();
}

// A batch script that a step submitted has that step's id, so the id alone does not tell which list applies.
std::string gpus_granted() {
  const char* list = slurm_step() && is_current("SLURM_STEP_GPUS") ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS";
  return is_current(list) ? first_setting({list}) : "";
}

std::string mps_directory() {
  const auto chosen = environment("CUDA_MPS_PIPE_DIRECTORY");
  return std::string(chosen.empty() ? "/tmp/nvidia-mps" : chosen);
}

Launcher read_launcher() {
  return {in_container(),
          in_slurm_job(),
          gpus_granted(),
          first_setting({"SLURM_GPUS_PER_TASK"}),
          std::optional<std::string>(variable("CUDA_VISIBLE_DEVICES")),
          setter_of_visible_devices(),
          local_rank()};
}

}  // namespace gpushim::sys
