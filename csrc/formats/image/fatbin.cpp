#include "formats/image/fatbin.h"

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

constexpr uint16_t kind_ptx = 1, kind_cubin = 2, kind_lto = 8, kind_tile = 0x80, kind_concatenated = 0x100;
constexpr uint64_t flag_lz4 = 0x2000, flag_zstd = 0x8000, flag_obfuscated = 0x10000;
constexpr uint64_t flag_specific = 0x100000, flag_family = 0x200000;
constexpr size_t max_entries = 1 << 16;
constexpr uint32_t max_arch = 9999;

Kind kind_of(const EntryHeader& header) {
  switch (header.kind) {
    case kind_ptx:
      return Kind::ptx;
    case kind_cubin:
      return Kind::cubin;
    case kind_lto:
      return Kind::lto;
    case kind_tile:
      return Kind::tile;
    default:
      return Kind::unknown;
  }
}

Entry entry_from(const EntryHeader& header, Bytes padded) {
  const auto has = [&](uint64_t flag) { return (header.flags & flag) != 0; };
  Entry entry;
  entry.kind = kind_of(header);
  entry.variant = has(flag_specific) ? Variant::specific : has(flag_family) ? Variant::family : Variant::plain;
  entry.packing = has(flag_obfuscated) ? Packing::obfuscated
                  : has(flag_zstd)     ? Packing::zstd
                  : has(flag_lz4)      ? Packing::lz4
                                       : Packing::none;
  // A kind that is not known here may use the architecture field for something else.
  entry.arch = entry.kind == Kind::unknown ? 0 : static_cast<int>(header.arch);
  if (entry.kind == Kind::ptx) entry.isa = {header.major, header.minor};
  if (entry.kind == Kind::tile) entry.isa = {header.major >> 8, header.major & 0xff};
  entry.payload = header.packed_size != 0 ? padded.substr(0, header.packed_size) : padded;
  entry.unpacked_size = header.unpacked_size != 0 ? header.unpacked_size : padded.size();
  return entry;
}

std::optional<EntryHeader> header_of(Bytes bytes, const Peek& peek) {
  EntryHeader header{};
  if (peek && bytes.size() >= sizeof header && peek(bytes.substr(0, sizeof header), &header)) return header;
  return read_at<EntryHeader>(bytes, 0);
}

// `headers` is all of the entry before its payload. Returns whether it is well formed.
bool read_concatenated(Bytes headers, const Entry& whole, std::vector<Entry>& entries) {
  constexpr size_t first_part = sizeof(EntryHeader) + 2 * sizeof(uint32_t);
  const auto count = read_at<uint32_t>(headers, sizeof(EntryHeader));
  if (!count || *count == 0 || entries.size() + *count > max_entries) return false;
  for (size_t index = 0; index < *count; ++index) {
    const auto header = read_at<EntryHeader>(headers, first_part + index * sizeof(EntryHeader));
    if (!header || header->padded_size > UINT32_MAX || header->arch > max_arch) return false;
    Entry& part = entries.emplace_back(entry_from(*header, {}));
    part.is_concatenated = true;
    part.packing = whole.packing;
    part.payload = whole.payload;
    part.unpacked_size = whole.unpacked_size;
    part.part_offset = header->header_size;
    part.part_size = static_cast<uint32_t>(header->padded_size);
  }
  return true;
}

Error read_entries(Bytes bytes, const Peek& peek, std::vector<Entry>& entries) {
  for (size_t index = 0; !bytes.empty(); ++index) {
    if (index == max_entries) return cat("a fatbin has more than ", max_entries, " entries");
    const auto header = header_of(bytes, peek);
    if (!header || header->header_size < sizeof(EntryHeader)) return cat("fatbin entry ", index, " has a short header");
    const auto padded = slice(bytes, header->header_size, header->padded_size);
    if (!padded) return cat("fatbin entry ", index, " runs past the end of its fatbin");
    const Entry entry = entry_from(*header, *padded);
    if (header->kind != kind_concatenated) {
      if (entry.kind != Kind::unknown && header->arch > max_arch) {
        return cat("fatbin entry ", index, " has architecture ", header->arch);
      }
      entries.push_back(entry);
    } else if (!read_concatenated(bytes.substr(0, header->header_size), entry, entries)) {
      return cat("fatbin entry ", index, " has a malformed list of the entries that it joins");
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

std::string with_ptx_replaced(Bytes fatbin, Version isa,
                              const std::function<std::optional<std::string>(const Entry&)>& replace) {
  constexpr size_t alignment = 8;
  std::string out(fatbin.substr(0, fatbin_header_size));
  for (Bytes rest = fatbin.substr(0, fatbin_size(fatbin).value()).substr(out.size()); !rest.empty();) {
    EntryHeader header = read_at<EntryHeader>(rest, 0).value();
    const Bytes whole = rest.substr(0, header.header_size + header.padded_size);
    rest.remove_prefix(whole.size());
    const auto text =
        header.kind == kind_ptx ? replace(entry_from(header, whole.substr(header.header_size))) : std::nullopt;
    if (!text) {
      out += whole;
      continue;
    }
    header.major = isa.major;
    header.minor = isa.minor;
    header.flags &= ~(flag_lz4 | flag_zstd);
    header.packed_size = header.unpacked_size = 0;
    header.padded_size = (text->size() + alignment - 1) / alignment * alignment;
    out.reserve(out.size() + header.header_size + header.padded_size + rest.size());
    out.append(reinterpret_cast<const char*>(&header), sizeof header);
    out += whole.substr(sizeof header, header.header_size - sizeof header);  // the source's name and ptxas's options
    out.append(*text).append(header.padded_size - text->size(), '\0');
  }
  const uint64_t size = out.size() - fatbin_header_size;
  std::memcpy(out.data() + fatbin_signature.size(), &size, sizeof size);
  return out;
}

}  // namespace gpushim::image
