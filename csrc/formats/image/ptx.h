// PTX is text. After white space and comments it must start with ".version 8.4", then ".target sm_90a".
#pragma once

#include "formats/image/image.h"

namespace gpushim::image {

Image parse_ptx(Bytes bytes);
// The same text with another .version, and a NUL at its end. Nothing when it is not PTX.
std::optional<std::string> with_version(Bytes bytes, Version isa);
std::vector<std::string_view> ptx_kernels(Bytes bytes, size_t limit);

}  // namespace gpushim::image
