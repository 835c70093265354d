#include "preload/driver/progress.h"

#include "base/environment_copy.h"
#include "model/driver_errors.h"
#include "preload/driver/listeners.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/journal/journal.h"

namespace gpushim::driver {
namespace {

void note_cuda_used() {
  journal::deliver_held();
  journal::log_event("cuda-used", {});
}

void watch_log() {
  const bool registered = register_log([](void* /*data*/, abi::LogLevel /*level*/, char* message, size_t length) {
    if (message != nullptr) shielded([&] { tell(&Listener::logged, string_at({message, length}, 0)); });
  });
  edit_status()->has_log = registered;
}

void learn_version() {
  if (edit_status()->version) return;
  if (const auto version = ask_version()) edit_status()->version = image::Version::from_api(*version);
}

void report_late_attach() {
  edit_status()->missed_start = true;
  journal::add_gap("CUDA was started through pointers taken before gpushim arrived; calls through them are not seen");
  journal::record({"late-attach",
                   Severity::warning,
                   "CUDA was in use before gpushim was loaded, so some of its calls are not watched",
                   "import gpushim before the first CUDA call, or start the program with `gpushim run`",
                   {{"driver", status().path}}});
}

void note_device_used(int index) {
  if (edit_activity()->devices_used.insert(index).second) sys::refresh_environment();
}

void find_unseen_contexts() {
  for (int index = 0, count = ask_device_count().value_or(0); index < count; ++index) {
    if (has_primary_context(index)) note_device_used(index);
  }
  if (const auto index = current_device()) note_device_used(*index);
}

// A GPU that the driver cannot describe just now is tried again at the next step.
void tell_of_new_devices() {
  if (const auto seen = edit_activity(); seen->devices_told == seen->devices_used) return;
  const Activity seen = activity();
  for (const int index : seen.devices_used) {
    const auto device = seen.devices_told.contains(index) ? std::nullopt : name_device(index);
    if (!device || !edit_activity()->devices_told.insert(index).second) continue;
    journal::log_event("gpu-used", {{"gpu_uuid", device->uuid}, {"gpu_name", device->shown_name()}});
    tell(&Listener::device_used, *device);
  }
}

}  // namespace

void note_step(Result result) {
  // Programs set CUDA_VISIBLE_DEVICES and RANK for themselves, at any time before they start CUDA.
  if (initialised_in() == 0 || result != success) sys::refresh_environment();
  note_cuda_used();
}

void note_started(const Call& call) {
  if (note_initialised()) {
    watch_log();
    // The first step seen is not cuInit, so cuInit was missed. Unless the driver was loaded before gpushim, that only
    // means that another thread's cuInit wrapper has not got this far yet.
    if (call.stage != Stage::init && edit_status()->loaded_first()) {
      report_late_attach();
      find_unseen_contexts();
    }
  }
  learn_version();
  if (call.stage == Stage::stream) ++edit_activity()->streams;
  if (call.stage == Stage::context) {
    ++edit_activity()->contexts;
    note_device_used(*call.device);
  }
  tell_of_new_devices();
}

void catch_up() {
  // Before cuInit, cuDeviceGetCount fails and initialises nothing, so it is a safe test.
  if (initialised_in() == 0 && ask_device_count() && note_initialised()) {
    sys::refresh_environment();
    note_cuda_used();
    watch_log();
    report_late_attach();
  }
  if (initialised_in() == 0) return;
  learn_version();
  find_unseen_contexts();
  tell_of_new_devices();
}

}  // namespace gpushim::driver
