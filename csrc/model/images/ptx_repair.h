// When PTX that is too new for the driver may be given a lower version.
//
// Within a major release, a new PTX version only adds instructions. Text that uses none of them means the same under
// the older label, and text that uses one fails to compile. Its target is never lowered: host code dispatches on that,
// and computes wrong results.
//
// NVIDIA does not promise this. Its compiler was observed to make the same machine code under either version.
#pragma once

#include "model/images/library_verdict.h"

namespace gpushim::rules {

// Of one image, unpacked.
inline constexpr uint64_t max_healed_bytes = 512 << 20;

// Why this entry, which is too new for the driver, must be left as it is.
Error obstacle_to_healing(const image::Entry& entry, image::Version driver);
// Why device-linked code with these inputs must be left. Those whose cubins are for other GPUs are no obstacle.
Error obstacle_to_linking(std::span<const Bytes> inputs, const image::Target& target);
// Whether some of the verdict's entries are too new for the target, and healing would take all of those.
bool would_heal(const LibraryVerdict& verdict, const image::Target& target);

}  // namespace gpushim::rules
