// This process's own pages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/bytes.h"

namespace gpushim::sys {

// As many of the `wanted` bytes at `start` as can be read without a fault. It costs one system call a page. The
// caller must know that no other thread unmaps them afterwards.
Bytes readable(const void* start, size_t wanted);

// Whether this word is at `address`, which is aligned. It is safe even while another thread unmaps the page.
bool holds_word(uintptr_t address, uint32_t word);

// A hint, for memory that is about to be written in full.
void prefer_huge_pages(Bytes bytes);

// The path of the file whose mapping starts at `address`, as the kernel shows it. Empty when that cannot be told.
std::string file_mapped_at(uintptr_t address);

// Stores a word in a page whose protection is `protection` (PROT_*), and leaves that protection as it was.
bool overwrite(uintptr_t address, uintptr_t value, int protection);

}  // namespace gpushim::sys
