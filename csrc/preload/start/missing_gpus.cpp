// Warns when CUDA starts with fewer GPUs than the scheduler gave the job. No call fails for that, unless the program
// asks for the last of them.

#include <atomic>

#include "base/environment.h"
#include "base/files.h"
#include "model/failed_start.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"

namespace gpushim::guards {
namespace {

constinit std::atomic<bool> grant_checked{false};

// `gpushim report` blames the node for `gpus_missing`, so it counts only GPUs that the job cannot have hidden itself.
void compare_with_grant(int seen) {
  const std::string setting = sys::gpus_granted();
  const auto selection = variable("CUDA_VISIBLE_DEVICES");
  int due = static_cast<int>(granted_numbers({.gpus_granted = setting}).size());
  // A healthy job leaves here, before any file is read.
  if (seen >= due || (selection && seen >= std::ssize(split(*selection, ",")))) return;
  // CUDA may show only one of several MIG instances, and an MPS client sees what its server does.
  if (contains(selection.value_or(""), "MIG-") || sys::exists(sys::mps_directory() + "/control")) return;

  const sys::Machine machine = sys::read_machine();
  if (!lacks_granted_gpu(sys::read_launcher(), machine))
    due = std::min(due, sys::most_gpus_visible(selection, machine).value_or(0));
  if (seen >= due) return;
  journal::record({"missing-gpu",
                   Severity::warning,
                   cat("CUDA shows only ", seen, " of the ", due, " GPUs that this process was given"),
                   compare_with_gres,
                   {{"evidence", cat(setting, selection ? cat("; CUDA_VISIBLE_DEVICES=", *selection) : "")},
                    {"gpus_missing", due - seen}}});
}

class MissingGpus final : public Guard {
  // The driver reads CUDA_VISIBLE_DEVICES once, and programs change it afterwards. So only the first cuInit will do,
  // and a driver that was here before gpushim may have had its first already.
  void started(const driver::Call& call) const override {
    if (grant_checked.exchange(true) || call.stage != driver::Stage::init || sys::gpus_granted().empty()) return;
    if (driver::status().loaded_first()) return;
    if (const auto seen = driver::ask_device_count()) compare_with_grant(*seen);
  }
};

}  // namespace

const Guard& missing_gpus() {
  static constinit const MissingGpus instance;
  return instance;
}

}  // namespace gpushim::guards
