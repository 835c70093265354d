// This process's trail, whose layout formats/trail/layout.h explains. The rest of this folder fills it:
//
//   hooks      wraps the calls that queue work, only under GPUSHIM_LOCATE
//   record     what happens around each such call
//   lanes      gives each context its marks, and each stream its lane
//   kernels    knows the name and the file of each kernel's handle
//   graphs     marks captures, and knows which capture each graph came from
//   frames     reads the calling thread's Python frames
//   watcher    logs stalls
//   guard      starts all this, or says why it cannot
//
// A launch of a known kernel from a known line takes no lock, no heap and no system call. Anything new is looked up
// inside shielded(), and then cached.
#pragma once

#include <pthread.h>

#include <atomic>
#include <span>

#include "formats/trail/reader.h"

namespace gpushim::trail {

// Null until the first context, and for good if the trail cannot be kept.
inline constinit std::atomic<Trail*> current{nullptr};

// Makes `current`, once. Returns 0, or the errno.
int create();
// Nothing if there is no trail, or it is that of the parent that forked this process.
std::optional<Snapshot> own_snapshot();

// Equal contents get one id. Each gives 0 once its table is full.
TextId store_text(Bytes text);
StackId store_frames(std::span<const Frame> innermost_first);

inline uint32_t thread_tag() { return static_cast<uint32_t>(pthread_self() >> 12); }

// From now on no launch can be blamed with certainty.
inline void note_unrecorded() { current.load()->header.is_incomplete = 1; }

}  // namespace gpushim::trail
