// Groups processes by what their GPUs are doing, so that the odd one out shows. `gpushim locate --all` does so for live
// processes, and `gpushim report` for logged ones.
#pragma once

#include "base/value.h"

namespace gpushim::commands {

// Each of `processes` has `pid`, `rank`, perhaps `host`, the fields of trail::activity_fields(), and a `state`:
// stalled, idle, busy, or unknown. Returns a sentence for each group, those that wait first.
std::vector<std::string> group_processes(const Value::List& processes);

// What one process is doing, without the subject.
std::string activity_text(const Value& process, bool is_plural = false);

}  // namespace gpushim::commands
