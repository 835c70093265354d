// A static archive is "!<arch>\n", then members at even offsets. Each has a header of 60 characters: its name in the
// first 16, its size in decimal in the 10 from offset 48, and "`\n" last.
#pragma once

#include <functional>

#include "base/bytes.h"

namespace gpushim::scan {

inline constexpr Bytes archive_magic = "!<arch>\n";
// A thin archive holds only the paths of its members.
inline constexpr Bytes thin_archive_magic = "!<thin>\n";

// The symbol table and the table of long names are members too.
Error for_each_member(Bytes archive, const std::function<void(Bytes)>& visit);

}  // namespace gpushim::scan
