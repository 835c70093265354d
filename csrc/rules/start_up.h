// Why CUDA does not start, and what to do about it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "findings/finding.h"
#include "rules/driver_errors.h"
#include "system/gpus.h"

namespace gpushim::rules {

struct Cause {
  std::string why;
  std::string help;
};

// Of a failure that was worth retrying.
Cause likely_cause(driver::Result result, driver::Stage stage, const sys::Machine& machine);

// `file` is the driver that was loaded, and `others` the rest of the process's libraries.
Finding stub_driver(const std::string& file, std::span<const std::string> others);
// A driver that is `only_tried`, as CUDA.jl tries its bundled one, gets a note.
Finding driver_mismatch(driver::Result result, const std::string& file, std::span<const std::string> others,
                        bool only_tried);

// For a failed cuInit. Nothing when a GPU could have been visible. `needs_nodes` is false for a driver that does not go
// through /dev.
std::optional<Finding> no_visible_device(driver::Result result, const sys::Machine& machine, bool needs_nodes);

}  // namespace gpushim::rules
