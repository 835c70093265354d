// Whether a whole library runs on a GPU: it does if all of its fatbins do, but for the optional ones.
#pragma once

#include "image/library.h"
#include "image/verdict.h"
#include "rules/optional.h"

namespace gpushim::rules {

struct LibraryVerdict {
  image::Verdict overall = image::Verdict::unknown;
  image::Fit fit = image::Fit::unknown;    // of the code that decides the verdict
  std::vector<image::Entry> entries = {};  // of that code: for `partial`, what fails
  const image::Entry* sample = nullptr;    // for `partial`, a payload that fails
  uint64_t ptx_size = 0;                   // for `jit`
};

// Nothing when the library has no kernels.
std::optional<LibraryVerdict> judge(const image::Library& library, const image::Target& target);

OptionalFatbins optional_fatbins(const image::Library& library, const image::Target& target);

}  // namespace gpushim::rules
