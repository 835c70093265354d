// The findings for a call of the driver that failed. Their causes come from the table in start/causes.cpp.
#pragma once

#include "explain/start/causes.h"
#include "model/findings/finding.h"

namespace gpushim::rules {

// stub-driver or driver-mismatch, for a code that blames_library().
Finding wrong_driver(const FailedCall& call);
// For a cuInit that sees_no_gpu().
Finding no_visible_device(const FailedCall& call, const sys::Machine& machine);
// For a step of starting whose code is not worth a retry, and has no finding of its own.
Finding start_failed(const FailedCall& call);

// Notes, since programs probe for GPUs and for multicast, and do without.
Finding invalid_device(const FailedCall& call);
Finding fabric_error(const FailedCall& call);

// Gives any finding the diagnosis's help and details. Trouble with the GPU makes it a hardware-fault.
Finding with_diagnosis(Finding finding, const Diagnosis& diagnosis);

}  // namespace gpushim::rules
