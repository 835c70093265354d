// The table of known causes of a failed start. docs/failed-starts.md has it in words.
#pragma once

#include "explain/start/failure.h"
#include "model/gpus.h"

namespace gpushim::rules {

// Whether the code itself says that the wrong libcuda was loaded.
bool blames_library(driver::Result result);

// Whether this failure came where the process is sure to see no GPU, however long it waits.
bool sees_no_gpu(const FailedCall& call, const sys::Machine& machine);

// The first cause that the evidence shows. Failing that, what it rules out and what remains possible.
Diagnosis diagnose(const FailedCall& call, const sys::Machine& machine);
// The one cause that makes a retry pointless: NVML reports trouble with the GPU.
std::optional<Diagnosis> diagnose_hardware(const FailedCall& call);

}  // namespace gpushim::rules
