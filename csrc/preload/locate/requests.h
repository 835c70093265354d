// Lets `gpushim locate PID` ask for a dump, and leaves no file behind.
//
// While requests are on, the driver opens the FIFO by its path for each new context, and fails if it is not there. So
// they are on, and the path exists, only while a hook is creating a context.
#pragma once

#include "model/driver_errors.h"

namespace gpushim::guards {

// Before a call that creates a context.
void offer_request_pipe();
// After that call. If its result could be the FIFO's doing, none is offered again.
void withdraw_request_pipe(driver::Result result);

}  // namespace gpushim::guards
