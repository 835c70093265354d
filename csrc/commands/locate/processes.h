// Reads other processes' trails. It sends them nothing, and works as well on one that is stuck or stopped.
#pragma once

#include <sys/types.h>

#include <vector>

#include "base/value.h"

namespace gpushim::commands {

// This user's processes that keep a trail.
std::vector<pid_t> traced_processes();
// Throws UsageError with the reason, unless this one keeps a trail that this user can read.
void check_traced(pid_t pid);

// Watches them for half a second, and gives for each the record that groups.h describes, with `command`, `job`,
// `is_stopped` and `is_incomplete`. One that ends meanwhile is left out.
Value::List watch_processes(const std::vector<pid_t>& pids);

}  // namespace gpushim::commands
