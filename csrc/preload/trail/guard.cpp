// Keeps a trail of launches under GPUSHIM_LOCATE, or says why it cannot.

#include <atomic>

#include "base/files.h"
#include "base/text.h"
#include "model/options/current.h"
#include "preload/driver/attach.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/trail/calls.h"
#include "preload/trail/frames.h"
#include "preload/trail/hooks.h"
#include "preload/trail/kernels.h"
#include "preload/trail/store.h"
#include "preload/trail/watcher.h"

namespace gpushim::guards {
namespace {

enum class Wrapping { not_asked, too_late, old_driver, done };

constinit std::atomic<Wrapping> wrapping{Wrapping::not_asked};
// The program has a pointer by which it launches unseen. A trail with such gaps would blame the wrong launches.
constinit std::atomic<bool> has_bare_launch{false};

void wrap(const loader::Objects& process, const loader::Object& library) {
  if (!trail::calls.find(library.elf)) {
    wrapping = Wrapping::old_driver;
    return;
  }
  driver::add_hooks(process, library, trail::hooks(!library.elf.defines("cuLogsRegisterCallback")));
  wrapping = Wrapping::done;
}

void stand_aside(const char* cause, const std::string& why, const char* help) {
  if (journal::has("unwatched", "locate")) return;
  journal::record({"unwatched",
                   Severity::warning,
                   "GPUSHIM_LOCATE is on, but launches cannot be recorded in this process",
                   help,
                   {{"why", why}, {"variable", "GPUSHIM_LOCATE"}, {"cause", cause}},
                   "locate"});
}

// For a process that has a context.
void start_trail() {
  if (!options().locate) return;
  if (wrapping == Wrapping::too_late || driver::status().missed_start) {
    return stand_aside("too-late", "the program had started CUDA already, and launches by pointers that it took then",
                       "set the option before the first CUDA call, even torch.cuda.is_available(), as `gpushim run "
                       "--locate` does");
  }
  if (wrapping == Wrapping::old_driver)
    return stand_aside("old-driver", "this driver cannot mark a stream", "use a driver for CUDA 11.7 or later");
  if (wrapping != Wrapping::done) return;
  if (const int error = trail::create(); error != 0) {
    return stand_aside("no-memory", "the trail's shared memory cannot be made: " + sys::error_text(error),
                       "allow memfd_create, and raise `ulimit -f` and `ulimit -v` if they are set");
  }
  trail::find_python();
  if (options().log) trail::start_watcher();
}

class Locate final : public Guard {
  void attached(const loader::Objects& process, const loader::Object& library) const override {
    has_bare_launch = false;
    wrapping = Wrapping::not_asked;
    if (options().locate) wrap(process, library);
  }

  void resolved(const driver::Call& /*call*/, std::string_view name, int /*version*/) const override {
    if (wrapping == Wrapping::not_asked && name.starts_with("cuLaunch")) has_bare_launch = true;
  }

  void configured() const override {
    if (options().locate && wrapping == Wrapping::not_asked) {
      if (has_bare_launch || driver::initialised_in() != 0) wrapping = Wrapping::too_late;
      if (wrapping == Wrapping::not_asked) driver::with_attached(wrap);
    }
    if (!driver::activity().devices_used.empty()) start_trail();
  }

  void device_used(const driver::Device& /*device*/) const override { start_trail(); }

  void image_loaded(const driver::Call& call, const driver::ImageLoad& load,
                    driver::Result& /*for_host*/) const override {
    if (wrapping == Wrapping::done && load.handle != nullptr) trail::note_image(call, load);
  }

  void part_given(const void* part, const void* parent, const char* name) const override {
    if (wrapping == Wrapping::done) trail::note_part(part, parent, name);
  }

  void library_unloading(const void* library) const override {
    if (wrapping == Wrapping::done) trail::forget_image(library);
  }

  void investigate() const override {
    if (const auto process = trail::own_snapshot(); process && process->is_incomplete)
      journal::add_gap("some launches could not be recorded in the trail");
  }

  void exiting(bool failed) const override { trail::log_exit(failed); }
};

}  // namespace

const Guard& locate() {
  static constinit const Locate instance;
  return instance;
}

}  // namespace gpushim::guards
