// What a kernel image holds, as far as its headers tell.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

#include "base/bytes.h"

namespace gpushim::image {

// A CUDA release, or a PTX ISA.
struct Version {
  int major = 0;
  int minor = 0;

  // From the driver API's form: 12040 is 12.4.
  static Version from_api(int number) { return {number / 1000, number % 1000 / 10}; }
  // From "12.4".
  static std::optional<Version> parse(std::string_view text);
  [[nodiscard]] std::string text() const { return std::to_string(major) + '.' + std::to_string(minor); }
  auto operator<=>(const Version&) const = default;  // NOLINT(modernize-use-nullptr): it misreads `< 0`
};

enum class Kind : uint8_t { cubin, ptx, lto, tile /* Tile IR */, unknown /* from after this release */ };
enum class Variant : uint8_t { plain, specific /* sm_90a */, family /* sm_100f */ };
enum class Packing : uint8_t { none, lz4, zstd, obfuscated };

// One piece of code, for one architecture.
struct Entry {
  Kind kind = Kind::cubin;
  Variant variant = Variant::plain;
  Packing packing = Packing::none;
  bool is_concatenated = false;
  int arch = 0;  // 86 for sm_86
  Version isa;   // of PTX; for Tile IR, its CUDA release
  Bytes payload;
  uint64_t unpacked_size = 0;  // of the payload
  // Concatenated entries share a payload. This is where the entry lies in it, once that is unpacked.
  uint32_t part_offset = 0;
  uint32_t part_size = 0;

  // For base/wire.h. The payload stays behind.
  auto members() { return std::tie(kind, variant, packing, is_concatenated, arch, isa, unpacked_size, part_size); }
  [[nodiscard]] uint64_t code_size() const { return is_concatenated ? part_size : unpacked_size; }
};

// Gives a compressed entry's payload, valid until the next call, or nothing.
using Unpack = std::function<std::optional<Bytes>(const Entry&)>;
struct UnpackFailure {
  std::string why;
  bool lacks_library = false;  // zstd or LZ4, which `why` names
};

// The entry's own code, unpacked if need be. `unpack` may be empty.
std::optional<Bytes> code_of(const Entry& entry, const Unpack& unpack);

enum class Format : uint8_t { unknown, fatbin, cubin, ptx, tile };

inline constexpr Bytes tile_ir_magic("\x7fTileIR\0", 8);

// What one load call takes. The driver picks one of its entries.
struct Image {
  Format format = Format::unknown;
  std::vector<Entry> entries;
  Error error;  // when this is set, `entries` may be incomplete
};

// Tells the format from the first bytes. A fatbin or PTX may be followed by anything.
Image parse(Bytes bytes);

// The symbols of the kernels in an entry's code, at most `limit` of them. Nothing for a kind whose kernels cannot be
// listed. CUB's EmptyKernel, which every file that includes CUB has, is left out.
std::optional<std::vector<std::string_view>> kernel_names(Kind kind, Bytes code, size_t limit);

// "sm_90a", "compute_120", "lto_90" or "tile_80".
std::string name_of(const Entry& entry);
// The reverse, with no payload.
std::optional<Entry> entry_named(std::string_view name);
std::string_view name_of(Format format);
// The distinct names of the entries of one kind, oldest architecture first.
std::vector<std::string> architectures(const std::vector<Entry>& entries, Kind kind);
// Such as "sm_70, sm_80; no PTX".
std::string describe(const std::vector<Entry>& entries);

}  // namespace gpushim::image
