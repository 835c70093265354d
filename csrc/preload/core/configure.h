#pragma once

#include "base/value.h"

namespace gpushim::core {

// The current options as text, each under its flag's name.
Fields shown_options();

// Makes a relative GPUSHIM_LOG absolute, so that a child which starts in another directory logs to the same place.
void pin_log_directory();

// The body of gpushim_configure.
Fields configure(const char* const* settings);

// Whether a process started now would have the core.
bool children_are_watched();

}  // namespace gpushim::core
