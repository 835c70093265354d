#include "preload/locate/obstacles.h"

#include "base/environment_copy.h"
#include "base/files.h"
#include "base/text.h"
#include "model/launcher.h"
#include "preload/driver/dumps.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"

namespace gpushim::guards {
namespace {

// The first variable that is set, and whose name `matches`. Empty when there is none.
std::string variable_named(bool (*matches)(std::string_view name)) {
  const std::string entries = sys::copy_environment().value_or("");
  for (const std::string_view entry : split(entries, {"\0", 1})) {
    const std::string_view name = entry.substr(0, entry.find('='));
    if (entry.size() > name.size() + 1 && matches(name)) return std::string(name);
  }
  return "";
}

// They override the driver's API, whatever their values.
bool is_dump_variable(std::string_view name) {
  return name.starts_with("CUDA_") && (contains(name, "COREDUMP") || name == "CUDA_DEVICE_WAITS_ON_EXCEPTION");
}

bool is_sanitizers_variable(std::string_view name) { return name.starts_with("NV_SANITIZER_INJECTION"); }

bool is_traced() {
  const std::string status = sys::read_file("/proc/self/status");
  return contains(status, "\nTracerPid:") && !contains(status, "\nTracerPid:\t0\n");
}

// A current context is no sign: the runtime makes the primary one current before it is created.
bool has_context_already() {
  for (int device = 0, count = driver::ask_device_count().value_or(0); device < count; ++device) {
    if (driver::has_primary_context(device)) return true;
  }
  return !driver::activity().devices_used.empty();
}

bool is_under_mps(int device) {
  // Drivers before CUDA 12.3 do not say.
  const auto answer = driver::ask_attribute(device, driver::abi::Attribute::mps_enabled);
  return answer ? *answer != 0 : sys::exists(sys::mps_directory() + "/control");
}

}  // namespace

Obstacle armed_too_late() {
  return {"too-late", "a CUDA context already exists, and only new ones can be armed",
          "load gpushim and set the option before the program first uses a GPU, as `gpushim run --locate` does"};
}

std::optional<Obstacle> obstacle_to_arming(int device) {
  constexpr const char* read_own = "`gpushim locate DUMP` reads the dump that you get";
  if (const std::string name = variable_named(is_dump_variable); !name.empty()) {
    return Obstacle{"own-settings", name + " is set, and your own settings for faults are left alone",
                    cat("unset it; or keep it, and ", read_own)};
  }
  if (driver::dumps_are_on()) return Obstacle{"own-settings", "the program has turned core dumps on itself", read_own};
  if (!variable_named(is_sanitizers_variable).empty()) {
    return Obstacle{"sanitizer", "compute-sanitizer is attached, and core dumps do not work beside it",
                    "use one or the other"};
  }
  if (is_traced()) {
    return Obstacle{"debugger", "a debugger or tracer is attached, and core dumps do not work beside cuda-gdb",
                    "use one or the other"};
  }
  if (is_under_mps(device)) {
    return Obstacle{"mps", "this GPU is shared through MPS, where one process's core dump would end every client",
                    "run the job on a GPU without MPS"};
  }
  return has_context_already() ? std::optional(armed_too_late()) : std::nullopt;
}

}  // namespace gpushim::guards
