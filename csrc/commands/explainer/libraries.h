#pragma once

#include "commands/context.h"
#include "model/facts.h"

namespace gpushim::commands {

// The one finding, if any, that shows a job's libraries to be the cause of its outcome.
std::vector<Finding> explain_library_trouble(Context& context, const LibraryTrouble& trouble);

}  // namespace gpushim::commands
