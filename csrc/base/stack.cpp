#include "base/stack.h"

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <new>

#include "base/bytes.h"

namespace gpushim {
namespace {

// Only the pages that are touched cost memory. The guards are large because valgrind mistakes a stack switch of less
// than 2 MB for a large frame.
constexpr size_t stack_size = 4 << 20;
constexpr size_t guard_size = 4 << 20;

// Kept in the new stack's mapping, since the caller's stack may be only 16 KB.
struct Switch {
  Work work;
  ucontext_t caller = {};
  ucontext_t callee = {};
  volatile bool entered = false;
  bool finished = false;
};

// makecontext passes only ints.
void enter(unsigned high, unsigned low) {
  auto* state = pointer_to<Switch>(uintptr_t{high} << 32 | low);
  state->finished = contained(state->work);
}

}  // namespace

bool on_large_stack(Work work) {
  constexpr size_t whole_size = 2 * guard_size + stack_size;
  void* whole = mmap(nullptr, whole_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (whole == MAP_FAILED) return false;
  char* stack = static_cast<char*>(whole) + guard_size;
  bool finished = false;
  if (mprotect(stack, stack_size, PROT_READ | PROT_WRITE) == 0) {
    auto* state = new (stack + stack_size - sizeof(Switch)) Switch{work};
    getcontext(&state->callee);
    state->callee.uc_stack = {stack, 0, stack_size - sizeof(Switch)};
    state->callee.uc_link = &state->caller;
    makecontext(&state->callee, reinterpret_cast<void (*)()>(enter), 2, static_cast<unsigned>(address_of(state) >> 32),
                static_cast<unsigned>(address_of(state)));
    // Not swapcontext, which makes a host's AddressSanitizer print a warning.
    getcontext(&state->caller);
    if (!state->entered) {
      state->entered = true;
      setcontext(&state->callee);
    }
    finished = state->finished;
  }
  munmap(whole, whole_size);
  return finished;
}

}  // namespace gpushim
