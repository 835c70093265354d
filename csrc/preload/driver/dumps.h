// The driver's core dump on a GPU fault. These call the driver, so they are for its hooks; see queries.h.
#pragma once

#include <string>

#include "formats/elf/loaded.h"

namespace gpushim::driver {

void find_dump_functions(const elf::Loaded& driver);

// Whether the program has turned dumps on for itself.
bool dumps_are_on();

// Has each later context write a light dump to `file` when a kernel faults. The driver then aborts, of which listeners
// are told first. Returns false, with nothing armed, if this driver cannot do that.
bool arm_dumps(const std::string& file);
// Those that are armed stay so.
void stop_arming_dumps();

// A context that is created while requests are taken also dumps when a byte comes to this FIFO.
bool set_request_pipe(const std::string& path);
void take_dump_requests(bool on);

}  // namespace gpushim::driver
