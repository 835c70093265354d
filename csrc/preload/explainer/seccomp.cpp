#include "preload/explainer/seccomp.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "base/files.h"
#include "base/text.h"

namespace gpushim::explainer {
namespace {

constinit std::atomic<bool> risk_is_accepted{false};
constinit std::atomic<bool> held_back{false};

// The number of filters is there from Linux 5.9.
std::string filters_in(const std::string& status) {
  return cat(line_after(status, "Seccomp:"), ' ', line_after(status, "Seccomp_filters:"));
}

}  // namespace

Error risk_of_starting_child() {
  if (risk_is_accepted) return {};
  const std::string status = sys::read_file("/proc/thread-self/status");
  if (status.empty()) return "/proc cannot be read: " + sys::error_text(errno);
  const std::string filters = filters_in(status);
  if (!filters.starts_with('2')) return {};
  // Every process in a Docker container has a filter. A parent with the same filters has started a child under them.
  // A container's first process has no parent in sight, and then its one filter is the container's.
  const pid_t parent = getppid();
  const bool is_inherited = parent != 0 ? filters == filters_in(sys::read_file(cat("/proc/", parent, "/status")))
                                        : filters == "2 1" || filters == "2 ";
  if (is_inherited) return {};
  held_back = true;
  return "this process's seccomp filter might kill it for starting a child, so that waits until the job has failed";
}

bool was_held_back() { return held_back; }

void accept_seccomp_risk() { risk_is_accepted = true; }

}  // namespace gpushim::explainer
