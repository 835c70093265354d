// This machine's driver and GPUs. A child process asks, since CUDA may hang, and does not survive a later fork.
#pragma once

#include "commands/children/child.h"
#include "commands/context.h"
#include "formats/image/image.h"
#include "model/device.h"
#include "model/driver_abi.h"
#include "model/findings/finding.h"

namespace gpushim::commands {

struct Probe {
  std::vector<Finding> findings;
  std::vector<driver::Device> devices;
  std::optional<image::Version> cuda;     // that the driver supports
  std::string driver_file;                // empty when none started
  std::string failure;                    // such as "cuInit failed with 100 (CUDA_ERROR_NO_DEVICE)"
  driver::Result code = driver::success;  // of that failure
  bool timed_out = false;
};

// The warning for what could not be judged. It makes the exit status 2, unless the user ignores it.
Finding not_checked(std::string summary, std::string help, Fields details = {});
bool judged_all(const std::vector<Finding>& findings);

// The variables for a child that starts CUDA. Its retries end well within the time-out, or they would look like a hang.
Variables variables_for_start(double timeout);
// For a child that only does `task`, such as "starts CUDA", and that hung or died.
Finding child_failed(std::string_view task, const Outcome& child);

// Starts CUDA once.
Probe probe_machine(Context& context, double timeout, Variables variables = {});

}  // namespace gpushim::commands
