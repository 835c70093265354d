// What happens around a call that queues work on a stream. It runs on the path of every launch, outside shielded(), so
// nothing here has a destructor.
#pragma once

#include <optional>

#include "preload/driver/events.h"
#include "preload/trail/lanes.h"

namespace gpushim::trail {

class Recording {
 public:
  // Before the driver's call. `handle` is the kernel's or the graph's.
  Recording(Kind kind, const void* handle, driver::abi::Stream stream);
  // After it. Returns `result`.
  driver::Result finish(const driver::Call& call, driver::Result result);

 private:
  void add_operation(bool is_wait);
  void set_progress() const;
  void queue_mark();

  Trail* trail_;
  driver::abi::Stream stream_;
  Subject subject_{};
  Progress progress_{};
  std::optional<Seat> seat_;
  uint64_t number_ = 0;
  bool is_captured_ = false;
};

// Tells the guards of a dead context, which a driver without an error log would not. Returns `result`.
driver::Result checked(const driver::Call& call, driver::Result result);

}  // namespace gpushim::trail
