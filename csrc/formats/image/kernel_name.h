#pragma once

#include <string>
#include <string_view>

namespace gpushim::image {

// Symbols are cut to this before they are kept.
inline constexpr size_t max_symbol_size = 1 << 14;

// "k2::eval<…>" for the symbol of `void k2::eval<k2::F>(int, k2::F)`, or the symbol itself if it is not C++'s.
std::string short_kernel_name(std::string_view symbol);

}  // namespace gpushim::image
