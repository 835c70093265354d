// The other copies that GPUSHIM_HEAL=libraries may load in place of the loader's choice.
//
// A job asks the explainer about a load only if some step has a rival, so most healthy jobs never ask.
#pragma once

#include "model/loads/walk.h"

namespace gpushim::loads {

enum class Kind : uint8_t { other, cuda, driver, part_of_driver, libstdcxx };
Kind kind_of(std::string_view name);

// The likeliest first. For a CUDA library those are its user's own, then the environment's wheels, then its conda
// prefix. Empty if the loader's choice is a package's own copy, or the library is of no kind that is healed.
Paths rivals_of(const Process& process, const Step& step);

// The directories of Python packages that the process may import from. That of the file `near` is first.
Paths sites_of(const Process& process, std::string_view near = {});
// The directory named site-packages or dist-packages that holds `file`, or empty.
std::string_view site_holding(std::string_view file);

// A loaded part of the same cuDNN as the part `name`, or null.
const Links* loaded_sibling(const Process& process, std::string_view name);

}  // namespace gpushim::loads
