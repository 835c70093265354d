// What /proc says of a process.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace gpushim::sys {

struct ProcessStatus {
  char state;  // as ps shows it; 'T' if it is stopped
  pid_t parent;
  int64_t started;  // in ticks since boot
};

std::optional<ProcessStatus> process_status(pid_t pid);

// A tick is a hundredth of a second in /proc on every architecture that CUDA supports.
inline constexpr int64_t ticks_per_second = 100;
int64_t ticks_since_boot();

}  // namespace gpushim::sys
