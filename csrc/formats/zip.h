// The zip format, which wheels are in. It trusts nothing in the file. All numbers are little-endian.
//
//   each member:  a local header, then its bytes, stored or deflated
//   the index:    an entry for each member, with its sizes and the place of its local header
//   the end:      a record that locates the index, and a comment of up to 64 KiB
//
// A number too large for its field is all ones there, and the real one is in a "zip64" record or extra field.
#pragma once

#include <functional>
#include <vector>

#include "base/bytes.h"

namespace gpushim::scan {

struct ZipMember {
  std::string_view name;  // never to be used as a path
  uint16_t flags;
  uint16_t method;
  uint32_t crc;
  uint64_t packed_size;
  uint64_t size;
  uint64_t header_offset;
  bool is_link;  // a symbolic one, whose bytes are its target
};

// It also fails beyond the limits on the index and on what would be unpacked. The members point into `zip`.
Error read_zip_index(Bytes zip, std::vector<ZipMember>& members);

// Why this reader cannot unpack a member, even an undamaged one.
Error obstacle_to(const ZipMember& member);
// Passes a member's bytes to `take` piece by piece, until that returns false. It never passes more than its `size`.
Error unzip(Bytes zip, const ZipMember& member, const std::function<bool(Bytes)>& take);

}  // namespace gpushim::scan
