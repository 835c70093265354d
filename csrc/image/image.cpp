#include "image/image.h"

#include <array>
#include <map>

#include "base/text.h"
#include "elf/file.h"
#include "image/cubin.h"
#include "image/fatbin.h"
#include "image/ptx.h"

namespace gpushim::image {

Image parse(Bytes bytes) {
  if (fatbin_size(bytes)) return parse_fatbin(bytes);
  return elf::has_magic(bytes) ? parse_cubin(bytes) : parse_ptx(bytes);
}

std::vector<std::string_view> kernel_names(Kind kind, Bytes payload, size_t limit) {
  if (kind == Kind::lto) return {};
  return kind == Kind::cubin ? cubin_kernels(payload, limit) : ptx_kernels(payload, limit);
}

std::string name_of(const Entry& entry) {
  constexpr std::array prefixes = {"sm_", "compute_", "lto_"};
  constexpr std::array suffixes = {"", "a", "f"};
  return cat(prefixes[static_cast<size_t>(entry.kind)], entry.arch, suffixes[static_cast<size_t>(entry.variant)]);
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
