// The table of hooked entry points.
#pragma once

#include <atomic>
#include <span>

#include "driver/events.h"

namespace gpushim::driver {

struct Hook {
  std::string_view name;
  uintptr_t (*wrapper)();
  std::atomic<uintptr_t>* original;  // 0 when the latest driver lacks the function
};

std::span<const Hook> hooks();
void subscribe(std::span<const Listener* const> listeners);

// Calls from this range are the driver's own, and pass straight through. A driver that is not linked with -Bsymbolic
// reaches its own exports by way of the hooks.
void set_driver_range(uintptr_t start, uintptr_t end);

// Asks the driver for its error log, where it has one. Call only once the host has initialised it.
void watch_log();

}  // namespace gpushim::driver
