#pragma once

#include "commands/context.h"
#include "model/facts.h"

namespace gpushim::commands {

// The one finding, if any, that shows a job's libraries to be the cause of its outcome.
std::vector<Finding> explain_library_trouble(Context& context, const LibraryTrouble& trouble);

// What GPUSHIM_HEAL=libraries is to do about a load that the job is about to make.
std::vector<Finding> plan_for_job(Context& context, const loads::Opening& opening);

}  // namespace gpushim::commands
