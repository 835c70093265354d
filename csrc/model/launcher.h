// What started this process, and which GPUs it meant the process to have.
#pragma once

#include <optional>
#include <string>

namespace gpushim::sys {

bool in_container();
bool in_slurm_job();
// The variable in which Slurm lists this process's GPUs, as "SLURM_STEP_GPUS=2,3". Empty when it was given none.
std::string gpus_granted();
// The variable by which Slurm shows each task only its own GPUs, as "NAME=value". Empty when there is none.
std::string binding_per_task();

// This process's number among the job's processes on this host.
struct LocalRank {
  std::string variable;
  int number;
};
std::optional<LocalRank> local_rank();

enum class Setter {
  unknown,
  ray,
  slurm,
  program,    // this process, after it started
  inherited,  // whatever started this process
};
// Who gave CUDA_VISIBLE_DEVICES its present value.
Setter setter_of_visible_devices();

}  // namespace gpushim::sys
