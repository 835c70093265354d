// What started this process, and which GPUs it meant the process to have.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/wire.h"

namespace gpushim::sys {

// A process's number among its job's processes on one host.
struct LocalRank {
  std::string variable;
  int number;
  GPUSHIM_MEMBERS(variable, number)
};

// Who gave CUDA_VISIBLE_DEVICES its present value.
enum class Setter {
  unknown,
  ray,
  slurm,
  program,    // the process itself, after it started
  inherited,  // whatever started the process
};

struct Launcher {
  bool in_container = false;
  bool in_slurm_job = false;
  std::string gpus_granted = {};      // see the function of that name
  std::string binding_per_task = {};  // "NAME=value" of the variable by which Slurm shows a task only its own GPUs
  std::optional<std::string> visible_devices = {};
  Setter setter = Setter::unknown;
  std::optional<LocalRank> local_rank = {};
  GPUSHIM_MEMBERS(in_container, in_slurm_job, gpus_granted, binding_per_task, visible_devices, setter, local_rank)
};

Launcher read_launcher();

bool in_container();

// The variable in which Slurm lists this process's GPUs, as "SLURM_STEP_GPUS=2,3". Empty when it was given none.
std::string gpus_granted();

// Where clients of the Multi-Process Service look for its control socket.
std::string mps_directory();

}  // namespace gpushim::sys
