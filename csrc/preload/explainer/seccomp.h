// Whether this process can start a child and live. A seccomp filter may answer vfork by killing it, and a filter can be
// neither read nor tried out safely. So under one the explainer is started only on a sign that it is safe, or once the
// job has failed anyway.
#pragma once

#include "base/bytes.h"

namespace gpushim::explainer {

// Empty when a child can be started.
Error risk_of_starting_child();

// Whether that has ever been refused for a filter.
bool was_held_back();

// The risk no longer counts: the job has failed, or the filter was seen to refuse a call without killing.
void accept_seccomp_risk();

}  // namespace gpushim::explainer
