#pragma once

#include <string_view>

namespace gpushim {

// Whether `typed` is within one slip of `word`, or two for a long word. A swap of neighbours is one slip.
bool is_misspelling(std::string_view typed, std::string_view word);

}  // namespace gpushim
