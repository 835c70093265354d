// The table of known causes of a failed start. docs/failed-starts.md lists those that can be shown.
#pragma once

#include "model/failed_start.h"
#include "model/host_state.h"

namespace gpushim::rules {

enum class Blame {
  machine,
  job,     // its environment, image or arguments
  nobody,  // a job without a GPU may be meant to have none
};

struct Diagnosis {
  std::string cause;  // its name in the table; empty when the evidence shows none
  std::string why;    // without a cause, the possibilities
  std::string help;   // without a cause, what to look at next
  Blame blame = Blame::machine;
  Fields details = {};
};

// The first cause that the evidence shows. Failing that, what it rules out and what remains possible.
Diagnosis diagnose(const FailedStart& failure, const HostState& host);

// The error code or the versions show that the libcuda in use cannot work on this machine.
bool has_wrong_library(const FailedStart& failure, const HostState& host);

// The one cause that makes a retry pointless: NVML reports trouble with the GPU.
std::optional<Diagnosis> diagnose_hardware(const FailedStart& failure, const HostState& host);

}  // namespace gpushim::rules
