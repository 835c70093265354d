// Who is speaking: this process's place in a cluster job. Read afresh each time, since launchers set these variables
// after a fork too.
#pragma once

#include <optional>
#include <string>

#include "base/value.h"

namespace gpushim {

std::string host_name();
std::optional<int> job_rank();
// Appends time, host, pid, rank and job. The last two are null outside a launcher or a scheduler.
void add_identity(Fields& record);

}  // namespace gpushim
