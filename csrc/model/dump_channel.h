// The files of a process that is armed for a CUDA core dump: the one in memory that the driver dumps to, and the FIFOs
// at which it listens for a request. None has a path for long, so `gpushim locate PID` finds them by their names among
// the process's descriptors.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/files.h"

namespace gpushim::sys {

// For the armed process.

Descriptor create_dump_file();
// A free path at which a FIFO can be made, or empty.
std::string choose_request_pipe();
// Tells whoever waits for the dump that it is whole.
void seal_dump(int dump);

// For any other.

// Paths under /proc; empty for what the process lacks. What it has inherited from a parent does not count.
struct DumpChannel {
  std::string dump;
  std::vector<std::string> requests;  // one for each context that it has had
};
DumpChannel dump_channel_of(pid_t pid);
bool is_sealed(int dump);

}  // namespace gpushim::sys
