// An allocator that passes for jemalloc, and like it dies when given another allocator's block.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

namespace {

alignas(16) std::array<char, 1 << 16> arena;
size_t used = 0;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* malloc(size_t size) noexcept {
  if (size > arena.size() - used) return nullptr;
  void* block = arena.data() + used;
  used += (size + 15) / 16 * 16;
  return block;
}

void free(void* ptr) noexcept {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(ptr) - reinterpret_cast<uintptr_t>(arena.data());
  if (ptr != nullptr && offset >= arena.size()) std::abort();
}

// The symbol by which jemalloc is known.
int mallctl() { return 0; }
}
#pragma GCC visibility pop
