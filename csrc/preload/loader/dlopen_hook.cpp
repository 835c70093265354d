#include "preload/loader/dlopen_hook.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/shield.h"
#include "preload/journal/journal.h"
#include "preload/loader/core_object.h"
#include "preload/loader/hooks.h"
#include "preload/loader/readiness.h"

// Saves dlopen's two arguments, calls before_dlopen with those and the return address, and jumps to its result. The
// name is passed by its address, so that it can be replaced. C++
// cannot promise a jump. Each starts with the landing pad that CET or BTI asks of an indirect call's target.
extern "C" [[gnu::visibility("hidden")]] void* hooked_dlopen(const char* name, int flags);
asm(R"(
  .pushsection .text.hooked_dlopen, "ax", %progbits
  .balign 16
  .globl hooked_dlopen
  .hidden hooked_dlopen
  .type hooked_dlopen, %function
hooked_dlopen:
  .cfi_startproc
)"
#if defined(__x86_64__)
    R"(
  endbr64
  mov (%rsp), %rdx
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  mov %rsp, %rdi
  call before_dlopen
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
)"
#else
    R"(
  hint 34
  stp x29, x30, [sp, -32]!
  .cfi_def_cfa_offset 32
  .cfi_offset 29, -32
  .cfi_offset 30, -24
  mov x29, sp
  stp x0, x1, [sp, 16]
  add x0, sp, 16
  mov x2, x30
  bl before_dlopen
  mov x16, x0
  ldp x0, x1, [sp, 16]
  ldp x29, x30, [sp], 32
  .cfi_restore 29
  .cfi_restore 30
  .cfi_def_cfa_offset 0
  br x16
)"
#endif
    R"(
  .cfi_endproc
  .size hooked_dlopen, . - hooked_dlopen
  .popsection
)");

namespace gpushim::loader {
namespace {

constinit std::span<const Listener* const> dlopen_listeners;
constinit std::atomic<uintptr_t> real_dlopen{0};
constinit uintptr_t core_start = 0, core_end = 0;

bool is_cores_own(uintptr_t caller) { return caller >= core_start && caller < core_end; }

struct Dlerror {
  static inline constinit std::atomic<uintptr_t> original{0};
  static char* wrapper() {
    char* complaint = pointer_to<decltype(wrapper)>(original)();
    if (complaint == nullptr || is_cores_own(address_of(__builtin_return_address(0)))) return complaint;
    shielded([&] {
      for (const Listener* listener : dlopen_listeners) listener->complained(complaint);
    });
    return complaint;
  }
};

constexpr std::array dlopen_hooks = {
    Hook{"dlopen", [] { return reinterpret_cast<uintptr_t>(&hooked_dlopen); }, &real_dlopen},
    hook_for<Dlerror>("dlerror")};

}  // namespace

extern "C" [[gnu::used]] uintptr_t before_dlopen(const char*& name, int flags, uintptr_t caller) {
  if (name != nullptr && name[0] != '\0' && (flags & RTLD_NOLOAD) == 0 && !is_cores_own(caller)) {
    shielded([&] {
      for (const Listener* listener : dlopen_listeners) listener->opening(name, caller);
    });
    for (const Listener* listener : dlopen_listeners) name = listener->choosing(name, flags, caller);
  }
  return real_dlopen;
}

void hook_dlopen(const Load& load, std::span<const Listener* const> listeners) {
  const auto calls_dlopen = [](const Object* object) {
    return object->map != core_map() && !is_part_of_glibc(object->map) && object->elf.imports("dlopen");
  };
  const Object* core = load.process.of(core_map());
  if (real_dlopen != 0 || core == nullptr || std::ranges::none_of(load.objects, calls_dlopen)) return;
  core_start = core->elf.start();
  core_end = core->elf.end();
  dlopen_listeners = listeners;
  if (!install_in_glibc(load.process, dlopen_hooks)) journal::add_gap("some loads that fail go unseen");
  hide_wrappers_from_dladdr(load.process);
}

}  // namespace gpushim::loader
