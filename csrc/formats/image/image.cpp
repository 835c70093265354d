#include "formats/image/image.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.h"
#include "formats/elf/file.h"
#include "formats/image/cubin.h"
#include "formats/image/fatbin.h"
#include "formats/image/ptx.h"

namespace gpushim::image {
namespace {

// Indexed by Kind, and by Variant.
constexpr std::array<std::string_view, 5> prefixes = {"sm_", "compute_", "lto_", "tile_", "unknown_"};
constexpr std::array<std::string_view, 3> suffixes = {"", "a", "f"};

// Bare bytecode names no architecture. Its CUDA release follows the magic, in two bytes.
Image parse_tile_ir(Bytes bytes) {
  const auto release = read_at<std::array<uint8_t, 2>>(bytes, tile_ir_magic.size());
  if (!release) return {Format::tile, {}, "truncated: the Tile IR has no version"};
  const Entry entry{.kind = Kind::tile,
                    .arch = 80,
                    .isa = {(*release)[0], (*release)[1]},
                    .payload = bytes,
                    .unpacked_size = bytes.size()};
  return {Format::tile, {entry}, {}};
}

}  // namespace

std::optional<Version> Version::parse(std::string_view text) {
  const auto major = take_number(text);
  const auto minor = take_prefix(text, ".") ? take_number(text) : std::nullopt;
  return major && minor ? std::optional(Version{*major, *minor}) : std::nullopt;
}

Image parse(Bytes bytes) {
  if (fatbin_size(bytes)) return parse_fatbin(bytes);
  if (bytes.starts_with(tile_ir_magic)) return parse_tile_ir(bytes);
  return elf::has_magic(bytes) ? parse_cubin(bytes) : parse_ptx(bytes);
}

std::optional<Bytes> code_of(const Entry& entry, const Unpack& unpack) {
  const auto payload = entry.packing == Packing::none ? entry.payload : unpack ? unpack(entry) : std::nullopt;
  return payload && entry.is_concatenated ? slice(*payload, entry.part_offset, entry.part_size) : payload;
}

std::optional<std::vector<std::string_view>> kernel_names(Kind kind, Bytes code, size_t limit) {
  if (kind != Kind::cubin && kind != Kind::ptx) return std::nullopt;
  constexpr size_t room_for_empty_ones = 4;  // a file has one for each copy of CUB
  const size_t wanted = std::max(limit, limit + room_for_empty_ones);
  auto names = kind == Kind::cubin ? cubin_kernels(code, wanted) : ptx_kernels(code, wanted);
  std::erase_if(names, [](std::string_view name) { return contains(name, "3cub") && contains(name, "11EmptyKernel"); });
  names.resize(std::min(names.size(), limit));
  return names;
}

std::string name_of(const Entry& entry) {
  return cat(prefixes[static_cast<size_t>(entry.kind)], entry.arch, suffixes[static_cast<size_t>(entry.variant)]);
}

std::optional<Entry> entry_named(std::string_view name) {
  const auto* prefix = std::ranges::find_if(prefixes, [&](std::string_view text) { return name.starts_with(text); });
  if (prefix == prefixes.end()) return std::nullopt;
  name.remove_prefix(prefix->size());
  const auto arch = take_number(name);
  const auto* suffix = std::ranges::find(suffixes, name);
  if (!arch || suffix == suffixes.end()) return std::nullopt;
  Entry entry;
  entry.kind = static_cast<Kind>(prefix - prefixes.begin());
  entry.variant = static_cast<Variant>(suffix - suffixes.begin());
  entry.arch = *arch;
  return entry;
}

std::string_view name_of(Format format) {
  constexpr std::array names = {"unknown", "fatbin", "cubin", "ptx", "tile"};
  return names[static_cast<size_t>(format)];
}

std::vector<std::string> architectures(const std::vector<Entry>& entries, Kind kind) {
  std::map<std::pair<int, Variant>, const Entry*> distinct;
  for (const Entry& entry : entries) {
    if (entry.kind == kind) distinct[{entry.arch, entry.variant}] = &entry;
  }
  std::vector<std::string> names;
  names.reserve(distinct.size());
  for (const auto& [key, entry] : distinct) names.push_back(name_of(*entry));
  return names;
}

std::string describe(const std::vector<Entry>& entries) {
  const auto cubins = architectures(entries, Kind::cubin);
  const auto ptx = architectures(entries, Kind::ptx);
  const auto lto = architectures(entries, Kind::lto);
  const auto has = [&](auto test) { return std::ranges::any_of(entries, test); };
  return cat(cubins.empty() ? "no cubin" : join(cubins),
             has([](const Entry& entry) { return entry.is_concatenated; }) ? " (concatenated); " : "; ",
             ptx.empty() ? "no PTX" : "PTX for " + join(ptx),
             lto.empty() ? "" : cat("; ", join(lto), ", which needs linking"),
             has([](const Entry& entry) { return entry.kind == Kind::tile; }) ? "; Tile IR" : "",
             has([](const Entry& entry) { return entry.kind == Kind::unknown; }) ? "; code of an unknown kind" : "");
}

}  // namespace gpushim::image
