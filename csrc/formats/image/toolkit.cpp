#include "formats/image/toolkit.h"

#include <algorithm>

#include "formats/elf/file.h"
#include "formats/image/releases.h"

namespace gpushim::image {
namespace {

constexpr size_t max_cubins = 16;
constexpr uint64_t max_first_unpacked = 16 << 20;
constexpr uint64_t max_further_unpacked = 32 << 10;

std::optional<Version> release_of(std::optional<uint32_t> release) {
  if (!release || *release < 10 || *release > 999) return std::nullopt;
  return Version{static_cast<int>(*release / 10), static_cast<int>(*release % 10)};
}

std::optional<Version> toolkit_of(Bytes cubin) {
  const elf::File file(cubin);
  const Elf64_Ehdr& header = file.header();
  if (file.error() || header.e_machine != EM_CUDA) return std::nullopt;
  if (header.e_ident[EI_ABIVERSION] < 8) return release_of(header.e_version);
  const auto* note = file.find(".note.nv.cuinfo");
  if (note == nullptr) return Version{12, 8};  // which introduced this ABI
  constexpr size_t release_offset = sizeof(Elf64_Nhdr) + sizeof("NVIDIA Corp") + 4;
  return release_of(read_at<uint16_t>(file.contents(*note).value_or(Bytes()), release_offset));
}

}  // namespace

void Toolkits::note(const Image& image) {
  for (const Entry& entry : image.entries) {
    if (entry.kind == Kind::ptx) newest_isa_ = std::max(newest_isa_.value_or(entry.isa), entry.isa);
    if (entry.kind != Kind::cubin || entry.packing == Packing::obfuscated) continue;
    if (smallest_cubins_.size() == max_cubins) {
      if (entry.unpacked_size >= smallest_cubins_.back().unpacked_size) continue;
      smallest_cubins_.pop_back();
    }
    const auto place = std::ranges::upper_bound(smallest_cubins_, entry.unpacked_size, {}, &Entry::unpacked_size);
    smallest_cubins_.insert(place, entry);
  }
}

std::vector<Version> Toolkits::of_cubins(const Unpack& unpack) const {
  std::vector<Version> found;
  uint64_t limit = max_first_unpacked;
  for (const Entry& entry : smallest_cubins_) {
    const bool is_packed = entry.packing != Packing::none;
    if (is_packed && entry.unpacked_size > limit) continue;
    limit = max_further_unpacked;
    const auto cubin = code_of(entry, unpack);
    if (const auto release = cubin ? toolkit_of(*cubin) : std::nullopt) found.push_back(*release);
  }
  return found;
}

std::optional<Version> Toolkits::newest(const Unpack& unpack) const {
  auto found = of_cubins(unpack);
  if (newest_isa_) found.push_back(first_cuda_for(*newest_isa_));
  return found.empty() ? std::nullopt : std::optional(std::ranges::max(found));
}

std::optional<Version> Toolkits::oldest_cubin(const Unpack& unpack) const {
  const auto found = of_cubins(unpack);
  return found.empty() ? std::nullopt : std::optional(std::ranges::min(found));
}

}  // namespace gpushim::image
