// Tells files that are sound but hold nothing to judge from those that are damaged.
#pragma once

#include "formats/elf/file.h"

namespace gpushim::scan {

// A library, program or object of a kind that is read.
bool is_host_elf(Bytes bytes);

// Describes a file that is often named like a library but is not one for this platform, such as a linker script.
std::optional<std::string_view> harmless_kind(Bytes bytes);

// Damage that leaves the section table readable, or that is in a file without one.
Error damage_in(const elf::File& file, Bytes bytes);

}  // namespace gpushim::scan
