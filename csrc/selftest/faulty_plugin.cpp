// A library that links its own allocator, and frees one of libc's blocks in a constructor.

#include <cstdlib>
#include <cstring>

namespace {

[[gnu::constructor]] void construct() {
  char* volatile copy = strdup("a block from libc");
  std::free(copy);
}

}  // namespace
