#pragma once

#include <string_view>

namespace gpushim {

// Whether `typed` is within one typo of `word`, or two for a long word. Swapping adjacent letters is one typo.
bool is_misspelling(std::string_view typed, std::string_view word);

}  // namespace gpushim
