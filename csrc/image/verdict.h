// Which code runs on which GPU.
#pragma once

#include <optional>

#include "image/image.h"

namespace gpushim::image {

struct Target {
  int arch = 0;
  std::optional<Version> driver;  // the CUDA release that the driver supports; any PTX is accepted without one
  bool jit_disabled = false;      // CUDA_DISABLE_PTX_JIT
  bool jit_forced = false;        // CUDA_FORCE_PTX_JIT
};

// From worst to best, so that an image's fit is the best of its entries'.
enum class Fit : uint8_t { wrong_arch, ptx_too_new, jit_disabled, unknown, jit, native };

// `partial` applies to whole libraries alone.
enum class Verdict : uint8_t { native, jit, partial, unrunnable, unknown };

Fit fit(const Entry& entry, const Target& target);
Fit fit(const Image& image, const Target& target);
inline bool is_usable(Fit fit) { return fit >= Fit::jit; }
Verdict verdict_of(Fit fit);
std::string_view name_of(Verdict verdict);

// Whether every entry is an `a` or `f` variant.
bool is_specialised(const std::vector<Entry>& entries);

// The first CUDA release whose driver accepts a PTX ISA.
Version first_cuda_for(Version isa);
// The first Linux driver branch of a CUDA release, such as 550 for 12.4. Nothing for a release that is not known.
std::optional<int> first_driver_for(Version cuda);
// The newest known CUDA release that a driver branch supports.
std::optional<Version> cuda_of_driver(int branch);

}  // namespace gpushim::image
