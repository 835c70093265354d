// A guard holds one policy. It listens to the loader and the driver, records findings, and may answer with an action.
// None calls another, and none prints. CONTRIBUTING.md says how to add one.
#pragma once

#include <array>

#include "base/value.h"
#include "preload/driver/events.h"
#include "preload/loader/load_hook.h"

namespace gpushim::guards {

// Instances are constants, as hooks run before and after the core's constructors. State goes in a Shared.
class Guard : public loader::Listener, public driver::Listener {
 public:
  // A report is being made: the time for checks that are too slow to run unasked. No hook is running on this thread.
  virtual void investigate() const {}
  // The program is exiting, with a status other than 0 if it has `failed`. This comes only after
  // journal::watch_exit(), or if GPUSHIM_STRICT names codes.
  virtual void exiting(bool /*failed*/) const {}
  // The host has changed the options.
  virtual void configured() const {}
  virtual void describe(Fields& /*report*/) const {}

 protected:
  ~Guard() = default;
};

const Guard& retry();
const Guard& start_up();
const Guard& runtime_age();
const Guard& gpu_access();
const Guard& gpu_memory();
const Guard& missing_gpus();
const Guard& kernel_faults();
const Guard& locate();
const Guard& kernel_images();
const Guard& whole_libraries();
const Guard& allocator();
const Guard& libraries();
const Guard& cxx_runtimes();

inline constexpr std::array all = {retry,         start_up,      runtime_age,     gpu_access, gpu_memory,
                                   kernel_faults, kernel_images, whole_libraries, allocator,  libraries,
                                   missing_gpus,  locate,        cxx_runtimes};

}  // namespace gpushim::guards
