#include "model/images/ptx_repair.h"

#include <algorithm>

#include "base/text.h"
#include "machine/compile_cache.h"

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

Finding ptx_healed(const Subject& subject, image::Version from, image::Version to) {
  return {"ptx-healed",
          Severity::warning,
          cat("compiling the PTX ", from.text(), " of ", file_name(subject.file), " as PTX ", to.text(), " for ",
              subject.gpu, "; until the driver has cached it, each image can take a minute"),
          "nothing; with a driver for CUDA " + first_cuda_for(from).text() + " it would need no repair",
          {{"file", subject.file},
           {"package", subject.package},
           {"arch", cat("sm_", subject.target.arch)},
           {"ptx_version", from.text()},
           {"lowered_to", to.text()}},
          subject.file};
}

std::optional<Finding> check_compile_cache(uint64_t ptx_bytes) {
  // The cache keeps the PTX itself, as the key, beside a cubin that is seldom larger.
  const uint64_t needed = 2 * ptx_bytes;
  const sys::CompileCache cache = sys::read_compile_cache();
  Finding finding{"jit-only", Severity::warning, "healed PTX will be compiled again in each process", {}, {}, "cache"};
  std::string why;
  if (cache.is_disabled) {
    why = "CUDA_CACHE_DISABLE turns the driver's cache off";
    finding.help = "unset CUDA_CACHE_DISABLE";
  } else if (!cache.is_writable) {
    why = cache.path.empty() ? "the driver has no cache, as HOME is not set"
                             : cat("the driver's cache, ", cache.path, ", cannot be written");
    finding.help = "set CUDA_CACHE_PATH to a directory that lasts between jobs";
  } else if (needed > cache.max_bytes) {
    finding.summary = "healed PTX may be compiled again in each process";
    why = cat("the driver's cache is limited to ", cache.max_bytes, " bytes, and this needs about ", needed, " so far");
    finding.help = cat("set CUDA_CACHE_MAXSIZE=", sys::CompileCache::largest, ", the most that the driver takes");
    if (cache.max_bytes == sys::CompileCache::largest)
      finding.help = "update the driver, since its cache can be no larger";
  } else {
    return std::nullopt;
  }
  finding.details.push_back({"why", why});
  return finding;
}

}  // namespace gpushim::rules
