// Whether a whole library runs on a GPU: it does if all of its fatbins do, but for the optional ones.
#pragma once

#include "formats/image/library.h"
#include "model/images/optional.h"
#include "model/images/verdict.h"

namespace gpushim::rules {

struct LibraryVerdict {
  image::Verdict overall = image::Verdict::unknown;
  image::Fit fit = image::Fit::unknown;    // of the code that decides the verdict; `native` beside a bulk that is `jit`
  std::vector<image::Entry> entries = {};  // of that code: for `partial`, what fails
  uint64_t ptx_size = 0;                   // for `jit`
  // For `partial`, what fails. The groups are the library's own, and the caller may replace them by their kernels'
  // symbols.
  std::vector<const image::Group*> failing = {};
  std::vector<std::string> kernels = {};
  bool links_cubins = false;  // it is device-linked, and an input has a cubin for this GPU, as NVIDIA's cudadevrt does

  // For base/wire.h. `failing` points into this process.
  auto members() { return std::tie(overall, fit, entries, ptx_size, kernels, links_cubins); }
};

// How much of a library has been read. Its fatbins are weighed by their sizes only if all are known.
enum class Extent : uint8_t { sample, whole };

// Nothing when the library has no kernels.
std::optional<LibraryVerdict> judge(const image::Library& library, const image::Target& target,
                                    Extent extent = Extent::sample);

// As the CUDA releases that they support. Nothing when no driver would do.
struct OldestDrivers {
  std::optional<image::Version> for_bulk;  // a minority of the kernels may still be too new for it
  std::optional<image::Version> for_all;   // a newer one would gain nothing
};
// Of the drivers from `floor` on, for a whole library on that GPU.
OldestDrivers oldest_drivers_for(const image::Library& library, int arch, image::Version floor);

OptionalFatbins optional_fatbins(const image::Library& library, const image::Target& target);

}  // namespace gpushim::rules
