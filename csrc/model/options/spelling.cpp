#include "model/options/spelling.h"

#include <algorithm>

namespace gpushim {
namespace {

bool within(std::string_view a, std::string_view b, size_t slips) {
  const size_t same = std::ranges::mismatch(a, b).in1 - a.begin();
  a.remove_prefix(same);
  b.remove_prefix(same);
  if (a.empty() || b.empty()) return a.size() + b.size() <= slips;
  if (slips-- == 0) return false;
  const bool swapped = a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0];
  return within(a.substr(1), b, slips) || within(a, b.substr(1), slips) || within(a.substr(1), b.substr(1), slips) ||
         (swapped && within(a.substr(2), b.substr(2), slips));
}

}  // namespace

bool is_misspelling(std::string_view typed, std::string_view word) {
  return within(typed, word, word.size() >= 6 ? 2 : 1);
}

}  // namespace gpushim
