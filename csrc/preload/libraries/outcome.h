// Whether a job's libraries are why it failed, or why it ran without its GPU.
//
// Programs fail for their own reasons too. So the explainer is started only on a sign of trouble with a library, and
// then speaks only on evidence of a cause.
#pragma once

#include "model/facts.h"

namespace gpushim::guards {

// As the process exits.
void judge_outcome(bool has_failed);

// cuDNN aborts for want of this part, and no exit handler will run.
void tell_of_missing_part(FailedLoad part);

}  // namespace gpushim::guards
