// When a load that failed may be given as the cause of what became of a job.
#pragma once

#include "model/facts.h"

namespace gpushim::rules {

// A job may have caught the error and failed for another reason, so a library that is merely absent is not enough.
// There must be a right copy that lost, a damaged install, or a CUDA library without which the GPU is of no use.
bool is_cause_of_outcome(const Finding& about_load, const FailedLoad& load, LibraryTrouble::Outcome outcome);

// Says how the load bears on the outcome.
Finding tied_to_outcome(Finding about_load, const FailedLoad& load, LibraryTrouble::Outcome outcome);

}  // namespace gpushim::rules
