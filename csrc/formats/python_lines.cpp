// Each table is a list of entries, which advance through the bytecode and change the line:
//
//   3.9         two bytes: the step to the next line's first instruction, and the change of line there
//   3.10        two bytes: the length of a range, and the change of line before it; -128 if it has no line
//   from 3.11   a byte 1FFFFLLL, for a range of L + 1 two-byte instructions in form F, and then bytes below 128.
//               Forms 10 to 12 add 0 to 2 lines, 13 and 14 start with the change as a varint, and 15 has no line

#include "formats/python_lines.h"

namespace gpushim::python {
namespace {

int line_in_pairs(bool has_ranges, Bytes table, int line, int64_t offset) {
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    const auto change = static_cast<int8_t>(table[at + 1]);
    const bool has_line = !has_ranges || change != INT8_MIN;
    offset -= static_cast<uint8_t>(table[at]);
    if (offset < 0 && !has_ranges) return line;
    line += has_line ? change : 0;
    if (offset < 0) return has_line ? line : 0;
  }
  return has_ranges ? 0 : line;
}

// Six bits a byte, the lowest first, with 64 for "more". The lowest bit of the whole is the sign.
int signed_varint(Bytes bytes) {
  uint32_t value = 0;
  for (size_t i = 0; i < bytes.size() && i < 5; ++i) {
    value |= (bytes[i] & 63U) << 6 * i;
    if ((bytes[i] & 64) == 0) break;
  }
  return static_cast<int>(value >> 1) * ((value & 1) != 0 ? -1 : 1);
}

int line_in_locations(Bytes table, int64_t line, int64_t offset) {
  for (size_t at = 0; at < table.size(); ++at) {
    if ((table[at] & 128) == 0) continue;
    const int form = table[at] >> 3 & 15;
    if (form >= 10 && form <= 14) line += form <= 12 ? form - 10 : signed_varint(table.substr(at + 1));
    offset -= int64_t{2} * ((table[at] & 7) + 1);
    if (offset < 0) return form == 15 ? 0 : static_cast<int>(line);
  }
  return 0;
}

}  // namespace

int line_of(int minor, Bytes table, int first_line, int64_t offset) {
  return minor >= 11 ? line_in_locations(table, first_line, offset)
                     : line_in_pairs(minor == 10, table, first_line, offset);
}

}  // namespace gpushim::python
