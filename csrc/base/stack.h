#pragma once

#include "base/shield.h"

namespace gpushim {

// Runs `work` on a stack of its own, and returns whether it finished. The host's thread may have only 16 KB. gpushim's
// own frames fit in that, but nothing bounds those of zstd and LZ4, or of loading them.
bool on_large_stack(Work work);

}  // namespace gpushim
