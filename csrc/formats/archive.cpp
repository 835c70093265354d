#include "formats/archive.h"

#include <charconv>

#include "base/text.h"

namespace gpushim::scan {

Error for_each_member(Bytes archive, const std::function<void(Bytes)>& visit) {
  constexpr size_t header_size = 60;
  for (uint64_t at = archive_magic.size(); at < archive.size();) {
    const auto header = slice(archive, at, header_size);
    if (!header) return "truncated: the archive ends inside a member's header";
    const Bytes digits = header->substr(48, 10);
    uint64_t size = 0;
    if (!header->ends_with("`\n") || std::from_chars(digits.begin(), digits.end(), size).ec != std::errc()) {
      return cat("the archive has a malformed header at byte ", at);
    }
    const auto member = slice(archive, at + header_size, size);
    if (!member) return cat("truncated: the archive's member at byte ", at, " runs past its end");
    visit(*member);
    at += header_size + size + size % 2;
  }
  return {};
}

}  // namespace gpushim::scan
