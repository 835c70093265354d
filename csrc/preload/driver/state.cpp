#include "preload/driver/state.h"

#include <unistd.h>

#include <atomic>

#include "model/images/findings.h"

namespace gpushim::driver {
namespace {

constinit Shared<Status, AfterFork::keep> shared_status;
constinit Shared<Activity> shared_activity;
// Not part of the status, which a child loses if it is forked while that is locked.
constinit std::atomic<pid_t> initialiser{0};

}  // namespace

Status status() { return *shared_status.lock(); }
Activity activity() { return *shared_activity.lock(); }
pid_t initialised_in() { return initialiser; }
bool initialised_before_fork() { return initialiser != 0 && initialiser != getpid(); }

std::vector<Device> devices_in_use() {
  std::vector<Device> devices;
  for (const int index : activity().devices_used) {
    if (auto device = known_device(index)) devices.push_back(std::move(*device));
  }
  return devices;
}

image::Target target_of(const Device& device) {
  const auto version = shared_status.lock()->version;
  return rules::target_in_environment(device.arch, version);
}

Shared<Status, AfterFork::keep>::Locked edit_status() { return shared_status.lock(); }
Shared<Activity>::Locked edit_activity() { return shared_activity.lock(); }

bool note_initialised() {
  pid_t nobody = 0;
  return initialiser.compare_exchange_strong(nobody, getpid());
}

void note_unloaded() { initialiser = 0; }

}  // namespace gpushim::driver
