// What is known of the driver in this process. Reading it never calls the driver, which may have been unloaded.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>

#include "base/shared.h"
#include "model/images/verdict.h"
#include "preload/driver/devices.h"

namespace gpushim::driver {

struct Status {
  std::string path;             // empty until a driver is loaded
  pid_t loaded_in = 0;          // the process that loaded it; 0 if it was loaded before gpushim
  bool missed_start = false;    // the host initialised it through a pointer that is not hooked
  bool needs_nodes = false;     // it reaches GPUs through /dev; a forwarder or a stand-in does not
  std::optional<bool> has_log;  // unknown until it is initialised
  int hooked = 0;
  std::optional<image::Version> version;

  [[nodiscard]] bool loaded_first() const { return !path.empty() && loaded_in == 0; }
};

// This process's own; a forked child starts from nothing.
struct Activity {
  int64_t contexts = 0;
  int64_t streams = 0;
  std::set<int> devices_used;
  std::set<int> devices_told;  // those of which the listeners know
};

Status status();
Activity activity();
// The process in which the driver was initialised; 0 until it is.
pid_t initialised_in();
// Whether this is a child that was forked after that. If so, CUDA cannot work in it.
bool initialised_before_fork();
// The GPUs on which this process has contexts.
std::vector<Device> devices_in_use();

// The driver and the environment, as the rules for kernel images need them.
image::Target target_of(const Device& device);

// For the rest of driver/.
Shared<Status, AfterFork::keep>::Locked edit_status();
Shared<Activity>::Locked edit_activity();
// Returns true if the driver was not yet known to be initialised.
bool note_initialised();
void note_unloaded();

}  // namespace gpushim::driver
