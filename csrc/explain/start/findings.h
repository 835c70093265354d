// Adds its cause to a finding about a call of the driver that failed. The causes are in the table in causes.cpp.
#pragma once

#include "explain/start/causes.h"

namespace gpushim::rules {

Finding explain_failed_start(Finding plain, const FailedStart& failure, const HostState& host);

// Gives any finding the diagnosis's help and details. Trouble with the GPU makes it a hardware-fault.
Finding with_diagnosis(Finding finding, const Diagnosis& diagnosis);

}  // namespace gpushim::rules
