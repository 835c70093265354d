#pragma once

#include "model/driver_errors.h"
#include "preload/driver/events.h"
#include "preload/driver/queries.h"

namespace gpushim::guards {

// Programs look for a free GPU by trying each in turn, so this failure may be only a probe.
inline bool is_busy_among_several(const driver::Call& call, driver::Result result) {
  return call.stage == driver::Stage::context && driver::means_busy(result) && driver::ask_device_count() > 1;
}

}  // namespace gpushim::guards
