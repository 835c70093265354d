// Who is speaking: this process's place in a cluster job. Read afresh each time, since launchers set these variables
// after a fork too.
#pragma once

#include <optional>
#include <string>

#include "base/value.h"

namespace gpushim {

// The node's name, which inside a container is not the kernel's host name.
std::string host_name();
// The step that srun started. Nothing in a batch script or salloc's shell, to which Slurm may give special ids.
std::optional<int> slurm_step();
std::optional<std::string> job_id();
std::optional<int> job_rank();
// Appends when, where and by whom a record is made. What no launcher or scheduler tells is null.
void add_identity(Fields& record);

}  // namespace gpushim
