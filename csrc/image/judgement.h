// Whether a whole library runs on a GPU.
//
// Two in five of the fatbins in NVIDIA's own libraries have nothing for a GPU on which those libraries work, and no
// percentage tells a healthy library from a broken one. So a fatbin that does not fit counts against its library unless
// it looks optional:
//
//   - it has only `a` and `f` images;
//   - the library dispatches: it has four or more sets of architectures, and no GPU runs them all;
//   - it is for newer GPUs alone, and a fatbin that does run is for those as well; or
//   - most of its kernels have an architecture in their names.
//
// One whose PTX would fit but is too new for the driver is optional only if the library dispatches and the
// fatbin has plain cubins for newer GPUs, which shows that this one was left out on purpose.
#pragma once

#include "image/library.h"
#include "image/verdict.h"

namespace gpushim::image {

struct Judgement {
  Verdict verdict = Verdict::unknown;
  Fit fit = Fit::unknown;           // of the code that decides the verdict
  std::vector<Entry> entries = {};  // of that code: for `partial`, what fails
  const Entry* sample = nullptr;    // for `partial`, a payload that fails
  uint64_t ptx_size = 0;            // for `jit`
};

// Nothing when the library has no kernels.
std::optional<Judgement> judge(const Library& library, const Target& target);

// Whether the library has other kernels for the target, and can be expected to do without this image's. Nothing when
// only unpacking could tell.
std::optional<bool> is_optional(const Image& image, const Library& library, const Target& target);

}  // namespace gpushim::image
