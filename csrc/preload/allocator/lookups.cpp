#include "preload/allocator/lookups.h"

#include <unistd.h>

#include <cstdlib>

#include "base/shared.h"
#include "base/text.h"
#include "preload/allocator/heal.h"
#include "preload/allocator/linked_in.h"
#include "preload/loader/hooks.h"
#include "preload/loader/scope.h"

namespace gpushim::guards {
namespace {

using loader::Object;

// By the start of the heap's object, and the function's name.
constinit Shared<std::map<std::pair<uintptr_t, std::string_view>, uintptr_t>, AfterFork::keep> originals;
constinit std::atomic<bool> any_redirected{false};

// jemalloc 5.3 has no pvalloc, so glibc's would make blocks that jemalloc is then asked to free.
struct Pvalloc {
  static inline constinit std::atomic<uintptr_t> original{0};
  static void* wrapper(size_t size) {
    const size_t page = getpagesize();
    return valloc(size > SIZE_MAX - page ? size : (size + page - 1) / page * page);
  }
};
constexpr std::array pvalloc_hook = {loader::hook_for<Pvalloc>("pvalloc")};

// The first object whose malloc is a real allocator. Any malloc before it is a wrapper, such as a profiler's.
const Object* heap_of_process(Heaps& heaps) {
  for (const Object& object : heaps.process().all()) {
    if (!object.elf.defines("malloc")) continue;
    if (!allocator_name(object).empty() || is_own_heap(object, Blocks::c, heaps)) return &object;
  }
  return nullptr;
}

void redirect_glibcs_aliases(const Object& glibc, const Object& usual) {
  for (const std::string_view alias : allocation_family) {
    std::string_view name = alias;
    const Elf64_Sym* target = take_prefix(name, "__libc_") ? usual.elf.definition(name) : nullptr;
    if (target != nullptr && glibc.elf.defines(alias)) loader::redirect(glibc, alias, usual.elf.address(*target));
  }
}

// Calls `visit` for each slot of the load whose symbol is found in a heap that is redirected.
template <class Visit>
void for_redirected_slots(const loader::Load& load, Heaps& heaps, Visit visit) {
  if (!any_redirected || is_start_up(load)) return;
  for (const Object* object : load.objects) {
    for (const elf::Slot& slot : heaps.slots(*object)) {
      const Object* heap = load.process.lookup(*object, allocation_family[slot.name]).redirected_from;
      if (heap != nullptr) visit(*object, slot, *heap);
    }
  }
}

}  // namespace

void redirect_heap(const Object& heap, Heaps& heaps) {
  const Object* usual = heap_of_process(heaps);
  if (usual == nullptr || usual == &heap) return;
  any_redirected = true;
  for (const std::string_view name : allocation_family) {
    const Elf64_Sym* symbol = heap.elf.definition(name);
    // If the usual heap lacks the function, a wrapper's dlsym(RTLD_NEXT) finds this one. Redirecting it would loop.
    if (symbol == nullptr || is_operator(name) || !usual->elf.defines(name)) continue;
    originals.lock()->emplace(std::pair(heap.elf.start(), name), heap.elf.address(*symbol));
    loader::redirect(heap, name, heaps.process().global(name).address);
  }
}

void forget_heap(const Object& heap) {
  if (!any_redirected) return;
  std::erase_if(*originals.lock(), [&](const auto& entry) { return entry.first.first == heap.elf.start(); });
}

void redirect_glibc_if_replaced(Heaps& heaps) {
  const loader::Objects& process = heaps.process();
  const Object* glibc = process.global("gnu_get_libc_version").provider;
  const Object* usual = heap_of_process(heaps);
  // Such a library may hold blocks from glibc already, while its lazy slot for free is still unbound.
  const auto may_use_glibc = [](const Object& object) {
    return object.has_started && loader::is_deep_bound(object.map);
  };
  if (glibc == nullptr || usual == nullptr || usual == glibc || std::ranges::any_of(process.all(), may_use_glibc))
    return;
  redirect_heap(*glibc, heaps);
  // Not behind a wrapper of malloc, which may be calling __libc_malloc and the like already.
  if (process.global("malloc").provider == usual) redirect_glibcs_aliases(*glibc, *usual);
  if (!usual->elf.defines("pvalloc") && usual->elf.defines("valloc")) loader::install(process, *glibc, pvalloc_hook);
}

std::optional<Split> split_avoided(const loader::Load& load, Heaps& heaps) {
  std::optional<Split> split;
  for_redirected_slots(load, heaps, [&](const Object& object, const elf::Slot& slot, const Object& heap) {
    if (split || slot.name >= compared_functions || allocator_name(heap) != "glibc") return;
    split = Split{&object, &heap, nullptr, heap_of_process(heaps), Split::Reason::deep_bound, true};
  });
  return split;
}

void undo_redirected_bindings(const loader::Load& load, Heaps& heaps) {
  if (!any_redirected || why_too_late(load, heaps)) return;
  for_redirected_slots(load, heaps, [&](const Object& object, const elf::Slot& slot, const Object& heap) {
    if (allocator_name(heap) == "glibc") return;
    const uintptr_t original = originals.lock()->at({heap.elf.start(), allocation_family[slot.name]});
    loader::rebind(object, slot, original);
  });
}

}  // namespace gpushim::guards
