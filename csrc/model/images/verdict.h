// Which code runs on which GPU.
#pragma once

#include <optional>

#include "base/wire.h"
#include "formats/image/image.h"
#include "formats/image/releases.h"

namespace gpushim::image {

struct Target {
  int arch = 0;
  std::optional<Version> driver;  // the CUDA release that the driver supports; without one, it is new enough
  // The variable that forbids compiling, and the one that makes the driver pass over cubins. Empty when they are off.
  std::string_view jit_disabled_by = {};
  std::string_view jit_forced_by = {};
  bool driver_is_later = false;  // than `driver`, by how much is not known
  // Where the driver keeps what it compiles: CUDA_CACHE_PATH, and whether CUDA_CACHE_DISABLE is set.
  std::string_view cache_path = {};
  bool cache_is_disabled = false;
  GPUSHIM_MEMBERS(arch, driver, jit_disabled_by, jit_forced_by, driver_is_later, cache_path, cache_is_disabled)
};

// From worst to best, so that an image's fit is the best of its entries'.
enum class Fit : uint8_t {
  wrong_arch,
  ptx_too_new,
  form_too_new,  // the code would fit, but the driver cannot read the form that it is in
  jit_disabled,
  unknown,
  jit,
  native,
};

// `partial` applies to whole libraries alone.
enum class Verdict : uint8_t { native, jit, partial, unrunnable, unknown };

Fit fit(const Entry& entry, const Target& target);
Fit fit(const Image& image, const Target& target);
inline bool is_usable(Fit fit) { return fit >= Fit::jit; }
Verdict verdict_of(Fit fit);
std::string_view name_of(Verdict verdict);

// Whether every entry is an `a` or `f` variant.
bool is_specialised(const std::vector<Entry>& entries);

}  // namespace gpushim::image
