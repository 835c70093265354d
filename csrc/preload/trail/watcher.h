// Logs a stream that makes no progress for a minute, a process that launches nothing for as long, and the end of
// either. `gpushim report` tells from these notes which rank kept the others waiting, even after all have been killed.
#pragma once

namespace gpushim::trail {

// Starts its thread, once.
void start_watcher();
// The process is exiting by itself, so any wait is over.
void log_exit(bool failed);

}  // namespace gpushim::trail
