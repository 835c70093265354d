#include "base/processes.h"

#include <charconv>
#include <ctime>

#include "base/files.h"
#include "base/text.h"

namespace gpushim::sys {

std::optional<ProcessStatus> process_status(pid_t pid) {
  constexpr size_t state = 0, parent = 1, started = 19;  // counted from the program's name, which may hold anything
  const std::string line = read_file(cat("/proc/", pid, "/stat"));
  const auto fields = split(std::string_view(line).substr(line.rfind(')') + 1), " ");
  if (fields.size() <= started) return std::nullopt;
  ProcessStatus status{fields[state][0], 0, 0};
  std::from_chars(fields[parent].begin(), fields[parent].end(), status.parent);
  std::from_chars(fields[started].begin(), fields[started].end(), status.started);
  return status;
}

int64_t ticks_since_boot() {
  timespec uptime{};
  clock_gettime(CLOCK_BOOTTIME, &uptime);
  return uptime.tv_sec * ticks_per_second + uptime.tv_nsec * ticks_per_second / 1'000'000'000;
}

}  // namespace gpushim::sys
