// The container that nvcc embeds in host code. NVIDIA does not document it. All numbers are little-endian.
//
//   wrapper, in .nvFatBinSegment: u32 magic, u32 version, pointer to a fatbin, second pointer
//   fatbin, end to end in .nv_fatbin: u32 magic, u16 version, u16 header size, u64 size of the entries that follow
//   entry: a header of 64 bytes or more (EntryHeader in fatbin.cpp), then its payload
//
// `nvcc --concat` compresses several cubins as one payload. Such an entry's header goes on with a u32 count, a u32
// size, and a 64-byte header for each cubin, which has its offset in the unpacked payload in place of a header size.
//
// A wrapper of version 2 is device-linked (-rdc). Its second pointer is a null-terminated array of the fatbins that
// went into the link, which keep the PTX that the linked one lacks.
#pragma once

#include <functional>
#include <optional>

#include "formats/image/image.h"

namespace gpushim::image {

inline constexpr uint32_t wrapper_magic = 0x466243b1;
// The magic number, version and header size with which every fatbin starts.
inline constexpr Bytes fatbin_signature("\x50\xed\x55\xba\x01\x00\x10\x00", 8);
inline constexpr size_t fatbin_header_size = 16;

struct Wrapper {
  uint32_t magic;
  uint32_t version;
  uintptr_t fatbin;
  uintptr_t linked_from;
};

// The size, with its header, that the fatbin at the start of `bytes` claims. Nothing when there is none.
std::optional<uint64_t> fatbin_size(Bytes bytes);
// Copies a few of the bytes being parsed without touching their page, as by pread. False if it cannot. A fault on a
// mapped file brings sixteen pages in, which costs ten times as much as reading one header.
using Peek = std::function<bool(Bytes wanted, void* out)>;

Image parse_fatbin(Bytes bytes, const Peek& peek = {});

// A copy of a well-formed fatbin. Each PTX entry for which `replace` gives text holds that, unpacked and labelled
// `isa`.
std::string with_ptx_replaced(Bytes fatbin, Version isa,
                              const std::function<std::optional<std::string>(const Entry&)>& replace);

}  // namespace gpushim::image
