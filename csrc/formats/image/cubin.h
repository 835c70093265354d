// A cubin is an ELF file for EM_CUDA, whose e_flags hold the architecture:
//
//   ABI version 7: in bits 0-7. Bit 0x800 marks an `a` variant, from sm_90 on.
//   ABI version 8: in bits 8-15. nvcc 12.9 marks `a` with bit 0x8, and nvcc 13 with attribute 9 of .nv.compat.
//
// An `f` variant is not recorded. It runs where the plain one does.
#pragma once

#include <optional>

#include "formats/image/image.h"

namespace gpushim::image {

// Where the tables that the ELF header points to end, which in a cubin is the end of the file.
std::optional<uint64_t> cubin_size(Bytes header);
Image parse_cubin(Bytes bytes);
std::vector<std::string_view> cubin_kernels(Bytes bytes, size_t limit);

}  // namespace gpushim::image
