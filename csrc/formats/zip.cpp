#include "formats/zip.h"

#include <sys/stat.h>

#include <array>
#include <memory>

#include "base/text.h"
#include "formats/image/unpack.h"

namespace gpushim::scan {
namespace {

constexpr uint64_t max_member = uint64_t{8} << 30;
constexpr uint64_t max_total = uint64_t{32} << 30;
constexpr uint64_t max_index = 6 << 20;
constexpr size_t end_record_size = 22, zip64_locator_size = 20, zip64_end_size = 56, index_entry_size = 46,
                 local_header_size = 30;
constexpr uint16_t stored = 0, deflated = 8;

// 0 beyond the end.
template <class T>
uint64_t number_at(Bytes bytes, uint64_t offset) {
  return read_at<T>(bytes, offset).value_or(0);
}

void read_zip64_fields(Bytes extra, ZipMember& member) {
  for (uint64_t at = 0; at + 4 <= extra.size(); at += 4 + number_at<uint16_t>(extra, at + 2)) {
    if (number_at<uint16_t>(extra, at) != 1) continue;
    for (uint64_t* field : {&member.size, &member.packed_size, &member.header_offset}) {
      if (*field != UINT32_MAX) continue;
      *field = number_at<uint64_t>(extra, at + 4);
      at += sizeof(uint64_t);
    }
    return;
  }
}

// zlib's z_stream.
struct ZStream {
  const char* next_in;
  unsigned avail_in;
  uint64_t total_in;
  char* next_out;
  unsigned avail_out;
  std::array<uint64_t, 9> rest;
};

struct Zlib {
  template <class Signature>
  static Signature* find(const char* name) {
    static sys::OnDemand library("libz.so.1");
    return library.function<Signature>(name);
  }
  int (*start)(ZStream*, int, const char*, int) = find<int(ZStream*, int, const char*, int)>("inflateInit2_");
  int (*inflate)(ZStream*, int) = find<int(ZStream*, int)>("inflate");
  int (*end)(ZStream*) = find<int(ZStream*)>("inflateEnd");
  uint64_t (*crc32)(uint64_t, const char*, unsigned) = find<uint64_t(uint64_t, const char*, unsigned)>("crc32");
};

const Zlib& system_zlib() {
  static const Zlib zlib;
  return zlib;
}

// The first piece is small, as most members are rejected by their first bytes.
size_t next_piece_size(uint64_t done) { return done == 0 ? 512 : 256 << 10; }

Error inflate_all(const Zlib& zlib, Bytes packed, const std::function<bool(Bytes)>& take) {
  constexpr int raw_deflate = -15, stream_end = 1, no_memory = -4;
  ZStream stream{};
  if (zlib.start(&stream, raw_deflate, "1", sizeof stream) != 0) throw std::bad_alloc();
  const std::unique_ptr<ZStream, int (*)(ZStream*)> closer(&stream, zlib.end);
  std::string piece;
  for (uint64_t done = 0;;) {
    piece.resize(next_piece_size(done));
    stream.next_in = packed.data() + stream.total_in;
    stream.avail_in = std::min<uint64_t>(packed.size() - stream.total_in, 1 << 30);
    stream.next_out = piece.data();
    stream.avail_out = piece.size();
    const int status = zlib.inflate(&stream, 0);
    if (status == no_memory) throw std::bad_alloc();
    if (status != 0 && status != stream_end) return "its compressed data is damaged or truncated";
    const size_t size = piece.size() - stream.avail_out;
    done += size;
    if (!take(Bytes(piece).substr(0, size)) || status == stream_end) return {};
  }
}

}  // namespace

Error read_zip_index(Bytes zip, std::vector<ZipMember>& members) {
  const Bytes tail = zip.substr(zip.size() - std::min(zip.size(), end_record_size + UINT16_MAX));
  const size_t found =
      tail.size() < end_record_size ? Bytes::npos : tail.rfind("PK\5\6", tail.size() - end_record_size);
  if (found == Bytes::npos) return "truncated, or not a wheel";
  uint64_t end = zip.size() - tail.size() + found;
  uint64_t index_size = number_at<uint32_t>(zip, end + 12);
  uint64_t index_offset = number_at<uint32_t>(zip, end + 16);
  if (end >= zip64_locator_size + zip64_end_size && zip.substr(end - zip64_locator_size).starts_with("PK\6\7")) {
    end -= zip64_locator_size + zip64_end_size;
    index_size = number_at<uint64_t>(zip, end + 40);
    index_offset = number_at<uint64_t>(zip, end + 48);
  }
  if (index_size > end || index_offset > end - index_size) return "truncated, or its list of members is damaged";
  if (index_size > max_index)
    return cat("its list of members is larger than ", max_index >> 20, " MiB, which is the limit");
  const uint64_t prepended = end - index_size - index_offset;  // such as a script that runs the archive

  uint64_t total = 0;
  for (Bytes index = zip.substr(end - index_size, index_size); !index.empty();) {
    const uint64_t name_size = number_at<uint16_t>(index, 28), extra_size = number_at<uint16_t>(index, 30);
    const uint64_t entry_size = index_entry_size + name_size + extra_size + number_at<uint16_t>(index, 32);
    if (!index.starts_with("PK\1\2") || entry_size > index.size()) return "its list of members is damaged";
    ZipMember member{index.substr(index_entry_size, name_size),
                     *read_at<uint16_t>(index, 8),
                     *read_at<uint16_t>(index, 10),
                     *read_at<uint32_t>(index, 16),
                     number_at<uint32_t>(index, 20),
                     number_at<uint32_t>(index, 24),
                     number_at<uint32_t>(index, 42),
                     S_ISLNK(number_at<uint16_t>(index, 40))};
    read_zip64_fields(index.substr(index_entry_size + name_size, extra_size), member);
    member.header_offset += prepended;
    if (member.size > max_member)
      return cat("a member unpacks to more than ", max_member >> 30, " GiB, which is the limit");
    if ((total += member.size) > max_total)
      return cat("it unpacks to more than ", max_total >> 30, " GiB, which is the limit");
    members.push_back(member);
    index.remove_prefix(entry_size);
  }
  return {};
}

Error obstacle_to(const ZipMember& member) {
  constexpr uint16_t encrypted = 1;
  if (system_zlib().start == nullptr) return "libz.so.1 is not installed";
  if ((member.flags & encrypted) != 0) return "it is encrypted";
  if (member.method != stored && member.method != deflated) return "it is compressed by another method than deflate";
  return {};
}

Error unzip(Bytes zip, const ZipMember& member, const std::function<bool(Bytes)>& take) {
  if (Error obstacle = obstacle_to(member)) return obstacle;
  const Zlib& zlib = system_zlib();
  const Bytes header = slice(zip, member.header_offset, local_header_size).value_or("");
  const uint64_t start =
      member.header_offset + local_header_size + number_at<uint16_t>(header, 26) + number_at<uint16_t>(header, 28);
  const auto packed = slice(zip, start, member.packed_size);
  if (!header.starts_with("PK\3\4") || !packed) return "truncated, or its header is damaged";

  uint64_t done = 0;
  uint64_t crc = 0;
  bool wanted = true;
  const auto checked = [&](Bytes piece) {
    if ((done += piece.size()) > member.size) return false;
    if (piece.empty()) return true;
    crc = zlib.crc32(crc, piece.data(), piece.size());
    return wanted = take(piece);
  };
  if (member.method == deflated) {
    if (Error error = inflate_all(zlib, *packed, checked)) return error;
  } else {
    while (done < packed->size() && checked(packed->substr(done, next_piece_size(done)))) continue;
  }
  if (!wanted) return {};
  if (done != member.size) return "it is not of the size that the wheel lists";
  return crc == member.crc ? Error() : "it fails its CRC check";
}

}  // namespace gpushim::scan
