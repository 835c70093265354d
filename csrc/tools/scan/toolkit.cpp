#include "tools/scan/toolkit.h"

#include <algorithm>

#include "elf/file.h"
#include "image/verdict.h"
#include "tools/scan/unpack.h"

namespace gpushim::scan {
namespace {

constexpr size_t max_cubins = 16;
constexpr uint64_t max_first_unpacked = 16 << 20;
constexpr uint64_t max_further_unpacked = 32 << 10;

std::optional<int> major_of(std::optional<uint32_t> release) {
  if (!release || *release < 10 || *release > 999) return std::nullopt;
  return *release / 10;
}

std::optional<int> toolkit_of(Bytes cubin) {
  const elf::File file(cubin);
  const Elf64_Ehdr& header = file.header();
  if (file.error() || header.e_machine != EM_CUDA) return std::nullopt;
  if (header.e_ident[EI_ABIVERSION] < 8) return major_of(header.e_version);
  const auto* note = file.find(".note.nv.cuinfo");
  if (note == nullptr) return 12;  // which introduced this ABI
  constexpr size_t release_offset = sizeof(Elf64_Nhdr) + sizeof("NVIDIA Corp") + 4;
  return major_of(read_at<uint16_t>(file.contents(*note).value_or(Bytes()), release_offset));
}

}  // namespace

void Toolkits::note(const image::Image& image) {
  for (const image::Entry& entry : image.entries) {
    if (entry.kind == image::Kind::ptx) newest_isa_ = std::max(newest_isa_.value_or(entry.isa), entry.isa);
    if (entry.kind != image::Kind::cubin || entry.packing == image::Packing::obfuscated) continue;
    if (smallest_cubins_.size() == max_cubins) {
      if (entry.unpacked_size >= smallest_cubins_.back().unpacked_size) continue;
      smallest_cubins_.pop_back();
    }
    const auto place =
        std::ranges::upper_bound(smallest_cubins_, entry.unpacked_size, {}, &image::Entry::unpacked_size);
    smallest_cubins_.insert(place, entry);
  }
}

std::vector<int> Toolkits::of_cubins() const {
  std::vector<int> majors;
  Unpacker unpacker;  // not the file's own, whose failures explain its verdicts
  uint64_t limit = max_first_unpacked;
  for (const image::Entry& entry : smallest_cubins_) {
    const bool is_packed = entry.packing != image::Packing::none;
    if (is_packed && entry.unpacked_size > limit) continue;
    limit = max_further_unpacked;
    const auto cubin = is_packed ? unpacker.unpack(entry) : entry.payload;
    if (const auto major = cubin ? toolkit_of(*cubin) : std::nullopt) majors.push_back(*major);
  }
  return majors;
}

std::optional<int> Toolkits::newest() const {
  auto majors = of_cubins();
  if (newest_isa_) majors.push_back(image::first_cuda_for(*newest_isa_).major);
  return majors.empty() ? std::nullopt : std::optional(std::ranges::max(majors));
}

std::optional<int> Toolkits::oldest_cubin() const {
  const auto majors = of_cubins();
  return majors.empty() ? std::nullopt : std::optional(std::ranges::min(majors));
}

}  // namespace gpushim::scan
