// Faults of the driver's installation that no call of the driver reports.
#pragma once

#include "model/failed_start.h"
#include "model/host_state.h"

namespace gpushim::rules {

// For no-driver: what became of libcuda.so.1.
Finding explain_absent_driver(Finding plain, const AbsentDriver& absent, const HostState& host);

// For driver-too-old: whether it is the machine's own driver, or an old libcuda that hides a newer one.
Finding explain_old_driver(Finding plain, const OldDriver& old, const HostState& host);

}  // namespace gpushim::rules
