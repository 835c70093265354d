// Failures that programs probe for, such as a busy GPU among several. Each is a note, unless this process then exits
// with a failure, or the parent that forked it does.
#pragma once

#include <utility>
#include <vector>

#include "model/facts.h"

namespace gpushim::journal {

// As record() and repeat(), unless it `is_probe`. A probe that has been dropped is no repeat.
void record_failure(const Finding& finding, Facts facts, bool is_probe);
bool repeat_failure(Code code, const std::string& cause, Severity severity, bool is_probe);
// The process has found what it was probing for, so those stay notes.
void drop_probes();

// For a failing exit: this process's probes and its workers', as they were first given, and each cause once.
std::vector<std::pair<Finding, Facts>> take_probes();

}  // namespace gpushim::journal
