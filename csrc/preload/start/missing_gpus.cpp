// Warns when CUDA starts with fewer GPUs than the scheduler gave the job. No call fails for that, unless the program
// asks for the last of them.

#include <atomic>

#include "explain/start/grant.h"
#include "model/launcher.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"

namespace gpushim::guards {
namespace {

constinit std::atomic<bool> grant_checked{false};

class MissingGpus final : public Guard {
  // The driver reads CUDA_VISIBLE_DEVICES once, and programs change it afterwards. So only the first cuInit will do,
  // and a driver that was here before gpushim may have had its first already.
  void started(const driver::Call& call) const override {
    if (grant_checked.exchange(true) || call.stage != driver::Stage::init || sys::gpus_granted().empty()) return;
    if (driver::status().loaded_first()) return;
    const auto seen = driver::ask_device_count();
    if (auto finding = seen ? rules::check_granted_gpus(*seen) : std::nullopt) journal::record(std::move(*finding));
  }
};

}  // namespace

const Guard& missing_gpus() {
  static constinit const MissingGpus instance;
  return instance;
}

}  // namespace gpushim::guards
