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

// jemalloc 5.3 lacks this one function, and would be handed glibc's blocks.
struct Pvalloc {
  static inline constinit std::atomic<uintptr_t> original{0};
  static void* wrapper(size_t size) {
    const size_t page = getpagesize();
    return valloc(size > SIZE_MAX - page ? size : (size + page - 1) / page * page);
  }
};
constexpr std::array pvalloc_hook = {loader::hook_for<Pvalloc>("pvalloc")};

// The first in the search that is a heap. Any before it are wrappers, such as a profiler's.
const Object* heap_of_process(const loader::Objects& process, Heaps& heaps) {
  for (const Object& object : process.all()) {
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

void redirect_heap(const Object& heap, const loader::Objects& process) {
  Heaps heaps(process);
  const Object* usual = heap_of_process(process, heaps);
  if (usual == nullptr || usual == &heap) return;
  any_redirected = true;
  for (const std::string_view name : allocation_family) {
    const Elf64_Sym* symbol = heap.elf.definition(name);
    // A wrapper looks for the next definition. If that were redirected, it would lead back to the wrapper.
    if (symbol == nullptr || is_operator(name) || !usual->elf.defines(name)) continue;
    originals.lock()->emplace(std::pair(heap.elf.start(), name), heap.elf.address(*symbol));
    loader::redirect(heap, name, process.global(name).address);
  }
}

void forget_heap(const Object& heap) {
  if (!any_redirected) return;
  std::erase_if(*originals.lock(), [&](const auto& entry) { return entry.first.first == heap.elf.start(); });
}

void redirect_glibc_if_replaced(const loader::Load& start_up, Heaps& heaps) {
  const loader::Objects& process = start_up.process;
  const Object* glibc = process.global("gnu_get_libc_version").provider;
  const Object* usual = heap_of_process(process, heaps);
  // Such a library may have blocks of glibc's already, and be yet to bind its free.
  const auto may_use_glibc = [](const Object& object) {
    return object.has_started && loader::is_deep_bound(object.map);
  };
  if (glibc == nullptr || usual == nullptr || usual == glibc || std::ranges::any_of(process.all(), may_use_glibc))
    return;
  redirect_heap(*glibc, process);
  // A wrapper may be using __libc_malloc and its kin already.
  if (process.global("malloc").provider == usual) redirect_glibcs_aliases(*glibc, *usual);
  if (!usual->elf.defines("pvalloc") && usual->elf.defines("valloc")) loader::install(process, *glibc, pvalloc_hook);
}

std::optional<Split> split_avoided(const loader::Load& load, Heaps& heaps) {
  std::optional<Split> split;
  for_redirected_slots(load, heaps, [&](const Object& object, const elf::Slot& slot, const Object& heap) {
    if (split || slot.name >= compared_functions || allocator_name(heap) != "glibc") return;
    split = Split{&object, &heap, nullptr, heap_of_process(load.process, heaps), Split::Reason::deep_bound, true};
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
