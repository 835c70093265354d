#include "image/image.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.h"
#include "elf/file.h"
#include "image/cubin.h"
#include "image/fatbin.h"
#include "image/ptx.h"

namespace gpushim::image {
namespace {

// By Kind, and by Variant.
constexpr std::array<std::string_view, 3> prefixes = {"sm_", "compute_", "lto_"};
constexpr std::array<std::string_view, 3> suffixes = {"", "a", "f"};

}  // namespace

std::optional<Version> Version::parse(std::string_view text) {
  const auto major = take_number(text);
  const auto minor = take_prefix(text, ".") ? take_number(text) : std::nullopt;
  return major && minor ? std::optional(Version{*major, *minor}) : std::nullopt;
}

Image parse(Bytes bytes) {
  if (fatbin_size(bytes)) return parse_fatbin(bytes);
  return elf::has_magic(bytes) ? parse_cubin(bytes) : parse_ptx(bytes);
}

std::vector<std::string_view> kernel_names(Kind kind, Bytes payload, size_t limit) {
  if (kind == Kind::lto) return {};
  return kind == Kind::cubin ? cubin_kernels(payload, limit) : ptx_kernels(payload, limit);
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
  constexpr std::array names = {"unknown", "fatbin", "cubin", "ptx"};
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
  return cat(cubins.empty() ? "no cubin" : join(cubins), "; ", ptx.empty() ? "no PTX" : "PTX for " + join(ptx),
             lto.empty() ? "" : cat("; ", join(lto), ", which needs linking"));
}

}  // namespace gpushim::image
