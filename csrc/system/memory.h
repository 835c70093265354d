// This process's own pages.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"

namespace gpushim::sys {

// As many of the `wanted` bytes at `start` as can be read without a fault. It costs one system call a page.
Bytes readable(const void* start, size_t wanted);

// Stores a word in a page whose protection is `protection` (PROT_*), and leaves that protection as it was.
bool overwrite(uintptr_t address, uintptr_t value, int protection);

}  // namespace gpushim::sys
