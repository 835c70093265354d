// What a dump says, for people and for programs.
#pragma once

#include "explain/faults/dead_context.h"
#include "formats/dump/dump.h"

namespace gpushim::dump {

// For one of a Reading's faults. The one exception that is no fault of the kernel gives hardware-fault.
// `known` is the GPU as the job numbers it, with its health. Without it the dump's own number is used.
Finding kernel_fault(const Site& site, const std::optional<rules::FaultedGpu>& known = {});

// For a job whose dump records no fault.
Finding ended_on_request(const Reading& reading);

// The kernels that are running and where, most warps first. It is printable, and has no last newline.
std::string running_text(const Reading& reading);
// The same in full, one record for each site.
Value::List running_records(const Reading& reading);

}  // namespace gpushim::dump
