// Source lines, from a cubin's DWARF line table.
#pragma once

#include <span>
#include <vector>

#include "base/bytes.h"

namespace gpushim::dump {

struct SourceLine {
  std::string_view directory;
  std::string_view file;
  int line;

  [[nodiscard]] std::string path() const;
  auto operator<=>(const SourceLine&) const = default;
};

struct LineSections {
  Bytes lines;         // .debug_line
  Bytes line_strings;  // .debug_line_str
  Bytes strings;       // .debug_str
};

// For each of `addresses`, which ascend: its line, and then those into which it was inlined. An address has none where
// the table is silent, damaged, or of a later version than 5.
std::vector<std::vector<SourceLine>> find_lines(const LineSections& sections, std::span<const uint64_t> addresses);

}  // namespace gpushim::dump
