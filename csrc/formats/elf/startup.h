// How the kernel and the dynamic loader would start a file. It reads the segments, as they do, and trusts nothing.
#pragma once

#include <string_view>

#include "base/bytes.h"

namespace gpushim::elf {

struct Startup {
  bool is_executable = false;    // and not a library, though a few of those can be run too
  std::string_view interpreter;  // its dynamic loader; empty for a static program
  bool has_auditor = false;      // a library that the loader runs before anything else, even to list dependencies
  bool is_truncated = false;
};

// All false unless it is a 64-bit ELF file.
Startup read_startup(Bytes bytes);

}  // namespace gpushim::elf
