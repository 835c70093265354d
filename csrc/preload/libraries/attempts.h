// The calls of dlopen that have not been seen to work, and that the job has not since got over.
//
// Healthy jobs fail many loads: cuDNN tries three names for each of its parts, and frameworks probe for optional
// libraries. So an attempt is dropped once that library loads under any name, or the job goes on to use its GPU.
#pragma once

#include "model/facts.h"
#include "preload/loader/load_hook.h"

namespace gpushim::guards {

void note_attempt(std::string_view name, uintptr_t caller);
void note_load(const loader::Load& load);
// Returns this thread's attempt, if the complaint is the first since.
std::optional<FailedLoad> note_complaint(std::string_view complaint);
void forget_attempts();

// Latest first. It takes the loader's lock, to leave out what was loaded already, or has no _init to call the hook.
std::vector<FailedLoad> failed_loads();
// Whether `test` holds for the name or the complaint of any attempt. It is quick.
bool any_attempt(bool (*test)(const FailedLoad&));

}  // namespace gpushim::guards
