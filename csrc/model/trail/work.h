// A launch, a copy or a replay, as the details of a finding.
#pragma once

#include "base/value.h"
#include "formats/trail/reader.h"

namespace gpushim::trail {

// "kernel scatter_rows", "a copy" or "a CUDA graph".
std::string name_of(const Work& work);
// "train.py:88", or "after train.py:88" if the thread had no frames of its own. Empty without any.
std::string place_of(const Work& work, const Snapshot& process);
// As frame_with_source(), with the same "after".
std::string line_of(const Work& work, const Snapshot& process);

// For programs: its kind, kernel, file and frames.
Fields work_fields(const Work& work);
// Those, and for people `launched`, `from` and `within`.
Fields work_details(const Work& work, const Snapshot& process);

// What a process is doing, as `gpushim locate` shows it and kernel-stalled logs it. `streams` are some of its own.
Fields activity_fields(const Snapshot& process, const std::vector<const PendingStream*>& streams);

}  // namespace gpushim::trail
