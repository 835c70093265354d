// Turns a hook's event into the facts of a failed start.
#pragma once

#include "model/facts.h"
#include "preload/driver/events.h"

namespace gpushim::guards {

FailedCall failed_call(const driver::Call& call, driver::Result result);

// With all that the explainer needs to know of this process. It reads files, so check journal::repeat() first.
Facts facts_of_failure(FailedStart failure);

// A finding with the details that every failed call has. Its help is left to the explainer.
Finding about_call(Code code, Severity severity, std::string summary, const FailedCall& call);

}  // namespace gpushim::guards
