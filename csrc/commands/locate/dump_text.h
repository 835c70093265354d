// What a dump says, for people and for programs.
#pragma once

#include "formats/dump/dump.h"
#include "model/findings/finding.h"

namespace gpushim::dump {

// For one of a Reading's faults. The one exception that is no fault of the kernel gives hardware-fault.
Finding kernel_fault(const Site& site);

// The kernels that are running and where, most warps first. It is printable, and has no last newline.
std::string running_text(const Reading& reading);
// The same in full, one record for each site.
Value::List running_records(const Reading& reading);

}  // namespace gpushim::dump
