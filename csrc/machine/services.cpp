#include "machine/services.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/files.h"
#include "base/text.h"
#include "model/launcher.h"

namespace gpushim::sys {
namespace {

std::optional<int> number_in_file(const std::string& path) {
  const std::string content = read_file(path);
  std::string_view text = content;
  return take_number(text);
}

}  // namespace

std::string mps_obstacle() {
  const auto refuses = [](const std::string& path, int mode) {
    return euidaccess(path.c_str(), mode) != 0 && errno == EACCES;
  };
  const std::string control = mps_directory() + "/control";
  for (size_t end = control.find('/', 1); end != std::string::npos; end = control.find('/', end + 1)) {
    if (refuses(control.substr(0, end), X_OK)) return control.substr(0, end);
  }
  return refuses(control, W_OK) ? control : "";
}

bool has_nvswitch() { return !list_directory("/proc/driver/nvidia-nvswitch/devices").empty(); }

std::optional<bool> fabric_manager_runs() {
  const auto name_of_process = [](const std::string& pid) { return read_file(cat("/proc/", pid, "/comm")); };
  // Kernel threads show only in the host's own list of processes, and only if that hides nobody's.
  if (name_of_process("2") != "kthreadd\n") return std::nullopt;
  return std::ranges::any_of(list_directory("/proc"), [&](const std::string& entry) {
    return entry[0] >= '1' && entry[0] <= '9' && name_of_process(entry).starts_with("nv-fabricmanage");
  });
}

std::optional<int> seconds_since_boot() { return number_in_file("/proc/uptime"); }

std::optional<int> times_suspended() { return number_in_file("/sys/power/suspend_stats/success"); }

bool hmm_is_disabled() { return read_file("/sys/module/nvidia_uvm/parameters/uvm_disable_hmm").starts_with('Y'); }

}  // namespace gpushim::sys
