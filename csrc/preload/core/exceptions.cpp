// Storage for the core's exceptions, in place of libstdc++'s.
//
// The core throws when the heap is full, so throwing must need no heap. libstdc++'s functions need it twice. Their
// state is thread-local, which a library opened by dlopen allocates on first use, and glibc aborts if that fails. And
// their emergency pool would be allocated by every process at start-up. The names are the Itanium C++ ABI's.

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <exception>

// AddressSanitizer throws through the shared libstdc++.
#ifndef __SANITIZE_ADDRESS__

namespace {

struct Exception {
  std::array<std::byte, 256> header;  // the runtime's, which lies just before the object, and is about half this size
  alignas(std::max_align_t) std::array<std::byte, 128> object;
};

// A thread holds one from its first throw to the end of its last catch.
struct Slot {
  std::atomic<pthread_t> owner{0};
  std::array<void*, 4> globals{};  // the runtime's __cxa_eh_globals
  size_t in_flight = 0;
  std::array<Exception, 3> exceptions{};
};

constinit std::array<Slot, 32> slots;

Slot& own_slot() {
  for (Slot& slot : slots) {
    if (slot.owner == pthread_self()) return slot;
  }
  for (;; usleep(50)) {
    for (Slot& slot : slots) {
      if (pthread_t nobody = 0; slot.owner.compare_exchange_strong(nobody, pthread_self())) return slot;
    }
  }
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void* __cxa_get_globals() noexcept { return own_slot().globals.data(); }
void* __cxa_get_globals_fast() noexcept { return __cxa_get_globals(); }

void* __cxa_allocate_exception(size_t size) noexcept {
  Slot& slot = own_slot();
  if (size > sizeof(Exception::object) || slot.in_flight == slot.exceptions.size()) std::abort();
  Exception& exception = slot.exceptions[slot.in_flight++];
  exception.header = {};
  return exception.object.data();
}

void __cxa_free_exception(void* /*object*/) noexcept {
  Slot& slot = own_slot();
  if (--slot.in_flight == 0) slot.owner = 0;
}

// Static objects would register their destructors with libc before the core may call it. None is ever to be destroyed.
int __cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/, void* /*library*/) noexcept { return 0; }

}  // extern "C"

// libstdc++'s handler for std::terminate prints the exception's type, which links in 45 KB of demangler.
void __gnu_cxx::__verbose_terminate_handler() { std::abort(); }
// NOLINTEND(bugprone-reserved-identifier)

#endif
