// What the program has printed, but still holds in its buffers, when GPUSHIM_STRICT is about to end it.
//
// exit() would write that, but it also runs destructors, which wait for the very driver call or load that we are in.
#pragma once

namespace gpushim::journal {

// Flushes C's streams, std::cout, Fortran's units and Python's files, and shows where this thread is in Python. It
// takes a few seconds at most, whatever locks other threads hold. It gives up Python's GIL for good, so the caller must
// exit.
void flush_host_output();

}  // namespace gpushim::journal
