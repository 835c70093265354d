#include "model/images/ptx_repair.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::rules {

Error obstacle_to_healing(const image::Entry& entry, image::Version driver) {
  constexpr image::Version first_with_families = {12, 9};
  const image::Version made_by = first_cuda_for(entry.isa);
  const std::string ptx = "PTX " + entry.isa.text();
  if (made_by.major != driver.major) {
    return cat(ptx, " is from CUDA ", made_by.major, ", and may mean something else to CUDA ", driver.major);
  }
  if (made_by > image::newest_known_cuda) return cat(ptx, " is newer than this release of gpushim");
  const image::Architecture* arch = image::architecture_of(entry.arch);
  if (arch == nullptr || arch->first_cuda > driver ||
      (entry.variant == image::Variant::family && driver < first_with_families)) {
    return cat("the driver does not know ", name_of(entry), ", and a target is never changed");
  }
  if (entry.packing == image::Packing::obfuscated) return "the PTX is obfuscated";
  if (entry.unpacked_size > max_healed_bytes) {
    return cat("the PTX is larger than ", max_healed_bytes >> 20, " MiB, which is the limit");
  }
  return {};
}

// The driver's linker refuses a cubin from a later toolkit, and a link's inputs nearly always share one toolkit.
Error obstacle_to_linking(std::span<const Bytes> inputs, const image::Target& target) {
  const auto has_cubin = [&](Bytes input) { return fit(image::parse(input), target) == image::Fit::native; };
  if (std::ranges::none_of(inputs, has_cubin)) return {};
  return "it is device-linked with machine code that the driver's linker is too old for; nvcc adds some unless it is "
         "given -cudadevrt none";
}

bool would_heal(const LibraryVerdict& verdict, const image::Target& target) {
  const std::vector<image::Entry>& entries = verdict.entries;
  // A CUDA 11 runtime hands its images to the driver where no hook sees them.
  constexpr int first_seen = 12;
  const auto is_too_new = [&](const image::Entry& entry) { return fit(entry, target) == image::Fit::ptx_too_new; };
  return !verdict.links_cubins && std::ranges::any_of(entries, is_too_new) && target.driver->major >= first_seen &&
         std::ranges::none_of(entries, [&](const image::Entry& entry) {
           return is_too_new(entry) && obstacle_to_healing(entry, *target.driver);
         });
}

}  // namespace gpushim::rules
