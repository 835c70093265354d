// Allocators are known by their symbols. A file's name says nothing of what it holds.
#pragma once

#include <array>
#include <string_view>
#include <utility>

namespace gpushim {

// "glibc", "jemalloc", "tcmalloc", "mimalloc" or "tbbmalloc", given a test of whether a library defines a symbol. Empty
// for anything else, which may be an allocator or a mere wrapper, such as a profiler's.
template <class Defines>
std::string_view identify_allocator(Defines defines) {
  constexpr auto marks = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"gnu_get_libc_version", "glibc"},
      {"mallctl", "jemalloc"},
      {"tc_malloc", "tcmalloc"},
      {"mi_version", "mimalloc"},  // heaptrack wraps mi_malloc
      {"__TBB_malloc_proxy", "tbbmalloc"},
  });
  for (const auto& [symbol, name] : marks) {
    if (defines(symbol)) return name;
  }
  return {};
}

}  // namespace gpushim
