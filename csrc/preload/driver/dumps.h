// The driver's core dump on a GPU fault. These call the driver, so they are for its hooks; see queries.h.
#pragma once

#include <string>

#include "formats/elf/loaded.h"

namespace gpushim::driver {

void find_dump_functions(const elf::Loaded& driver);

// Whether the program has turned dumps on for itself.
bool dumps_are_on();

// Makes each later context write a light dump to `file` when a kernel faults. The driver then aborts, and listeners are
// told just before. Returns false, with nothing armed, if this driver cannot do that.
bool arm_dumps(const std::string& file);
// Contexts that are already armed stay armed.
void stop_arming_dumps();

// A context that is created while take_dump_requests() is on also dumps when a byte is written to this FIFO.
bool set_request_pipe(const std::string& path);
void take_dump_requests(bool on);

}  // namespace gpushim::driver
