#pragma once

namespace gpushim::sys {

// As abort(), in that the host's crash handlers run, but the process then exits with `status`. A handler that itself
// exits or calls abort() ends the process its own way.
[[noreturn]] void abort_with_status(int status);

}  // namespace gpushim::sys
