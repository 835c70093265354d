// Repeats a failed step of starting CUDA for as long as a listener asks.
#pragma once

#include "base/shield.h"
#include "preload/driver/events.h"

namespace gpushim::driver {

// `again` repeats the step, and stores what it gives in `result`. This is called outside shielded(), so the host's
// handlers run during the wait, and may leave it by siglongjmp or pthread_exit; it is a cancellation point too.
void retry_while_asked(const Call& call, const Result& result, Work again);

}  // namespace gpushim::driver
