#include "image/fatbin.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::image {
namespace {

struct EntryHeader {
  uint16_t kind;
  uint16_t unused_0;
  uint32_t header_size;
  uint64_t padded_size;
  uint32_t packed_size;  // 0 when not compressed
  uint32_t unused_1;
  uint16_t minor;
  uint16_t major;
  uint32_t arch;
  uint64_t source_name;
  uint64_t flags;
  uint64_t unused_2;
  uint64_t unpacked_size;  // 0 when not compressed
};
static_assert(sizeof(EntryHeader) == 64);

constexpr uint16_t kind_ptx = 1, kind_cubin = 2, kind_lto = 8;
constexpr uint64_t flag_lz4 = 0x2000, flag_zstd = 0x8000, flag_obfuscated = 0x10000;
constexpr uint64_t flag_specific = 0x100000, flag_family = 0x200000;
constexpr size_t max_entries = 1 << 16;
constexpr uint32_t max_arch = 9999;

Entry entry_from(const EntryHeader& header, Bytes padded) {
  const auto has = [&](uint64_t flag) { return (header.flags & flag) != 0; };
  Entry entry;
  entry.kind = header.kind == kind_ptx ? Kind::ptx : header.kind == kind_cubin ? Kind::cubin : Kind::lto;
  entry.variant = has(flag_specific) ? Variant::specific : has(flag_family) ? Variant::family : Variant::plain;
  entry.packing = has(flag_obfuscated) ? Packing::obfuscated
                  : has(flag_zstd)     ? Packing::zstd
                  : has(flag_lz4)      ? Packing::lz4
                                       : Packing::none;
  entry.arch = static_cast<int>(header.arch);
  if (entry.kind == Kind::ptx) entry.isa = {header.major, header.minor};
  entry.payload = header.packed_size != 0 ? padded.substr(0, header.packed_size) : padded;
  entry.unpacked_size = header.unpacked_size != 0 ? header.unpacked_size : padded.size();
  return entry;
}

std::optional<EntryHeader> header_of(Bytes bytes, const Peek& peek) {
  EntryHeader header{};
  if (peek && bytes.size() >= sizeof header && peek(bytes.substr(0, sizeof header), &header)) return header;
  return read_at<EntryHeader>(bytes, 0);
}

Error read_entries(Bytes bytes, const Peek& peek, std::vector<Entry>& entries) {
  for (size_t index = 0; !bytes.empty(); ++index) {
    if (index == max_entries) return cat("a fatbin has more than ", max_entries, " entries");
    const auto header = header_of(bytes, peek);
    if (!header || header->header_size < sizeof(EntryHeader)) return cat("fatbin entry ", index, " has a short header");
    const auto padded = slice(bytes, header->header_size, header->padded_size);
    if (!padded) return cat("fatbin entry ", index, " runs past the end of its fatbin");
    // Other kinds hold no code that the driver runs.
    if (header->kind == kind_ptx || header->kind == kind_cubin || header->kind == kind_lto) {
      if (header->arch > max_arch) return cat("fatbin entry ", index, " has architecture ", header->arch);
      entries.push_back(entry_from(*header, *padded));
    }
    bytes.remove_prefix(header->header_size + padded->size());
  }
  return {};
}

}  // namespace

std::optional<uint64_t> fatbin_size(Bytes bytes) {
  const auto size = read_at<uint64_t>(bytes, fatbin_signature.size());
  if (!size || !bytes.starts_with(fatbin_signature)) return std::nullopt;
  return std::min(*size, UINT64_MAX - fatbin_header_size) + fatbin_header_size;
}

Image parse_fatbin(Bytes bytes, const Peek& peek) {
  const auto size = fatbin_size(bytes);
  if (!size) return {Format::unknown, {}, "no fatbin header"};
  if (*size > bytes.size()) {
    return {Format::fatbin, {}, cat("truncated: a fatbin claims ", *size, " bytes, and has ", bytes.size())};
  }
  Image image{Format::fatbin, {}, {}};
  image.error = read_entries(bytes.substr(fatbin_header_size, *size - fatbin_header_size), peek, image.entries);
  return image;
}

}  // namespace gpushim::image
