// What the program has printed, but still holds in its buffers, when GPUSHIM_STRICT is about to end it.
//
// exit() would write that, but it also runs destructors, which wait for the very driver call or load that we are in.
#pragma once

namespace gpushim::journal {

// Flushes Python's files, C's streams, std::cout and Fortran's units, and shows where this thread is in Python. It
// takes a few seconds at most, whatever locks other threads hold. The process must end next. Python's GIL is kept from
// the program until then.
void flush_host_output();

}  // namespace gpushim::journal
