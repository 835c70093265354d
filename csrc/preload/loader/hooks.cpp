#include "preload/loader/hooks.h"

#include <dlfcn.h>

#include "base/text.h"
#include "preload/loader/link_maps.h"
#include "preload/loader/readiness.h"

namespace gpushim::loader {
namespace {

// The tables of hooks that have been installed, of these: the driver's, the trail's, dlopen's, dladdr's, and the
// allocator guard's two. They are appended under the loader's lock, and any thread may read up to the count.
constinit std::array<std::span<const Hook>, 6> tables{};
constinit std::atomic<size_t> table_count{0};

const Hook* hook_with_wrapper(uintptr_t address) {
  for (const auto table : std::span(tables).first(table_count)) {
    for (const Hook& hook : table) {
      if (hook.wrapper() == address) return &hook;
    }
  }
  return nullptr;
}

bool is_listed(std::span<const Hook> hooks) { return hook_with_wrapper(hooks[0].wrapper()) != nullptr; }

struct Dladdr1 {
  static inline constinit std::atomic<uintptr_t> original{0};

  static int wrapper(const void* address, Dl_info* info, void** extra, int flags) {
    auto* const ask = pointer_to<decltype(wrapper)>(original);
    const Hook* hook = hook_with_wrapper(address_of(address));
    if (hook == nullptr) return ask(address, info, extra, flags);
    void* map = nullptr;
    if (ask(pointer_to<void>(*hook->original), info, &map, RTLD_DL_LINKMAP) == 0) return 0;
    // The symbol now points at the wrapper, so dladdr could not find a name for the original's address.
    info->dli_sname = hook->name.data();
    info->dli_saddr = const_cast<void*>(address);
    if (flags == RTLD_DL_LINKMAP) *extra = map;
    if (flags == RTLD_DL_SYMENT) {
      *extra = const_cast<Elf64_Sym*>(symbols_of(static_cast<link_map*>(map)).definition(hook->name));
    }
    return 1;
  }
};

struct Dladdr {
  static inline constinit std::atomic<uintptr_t> original{0};
  static int wrapper(const void* address, Dl_info* info) { return Dladdr1::wrapper(address, info, nullptr, 0); }
};

// dladdr1 comes first, as the other calls it.
constexpr std::array dladdr_hooks = {hook_for<Dladdr1>("dladdr1"), hook_for<Dladdr>("dladdr")};

// Only slots that hold the original's address are rebound. Any other leads to another preload's wrapper, which must
// keep getting its calls.
void rebind_callers(const Objects& process, const Object& library, std::span<const Hook> hooks, Installed& installed) {
  std::vector<std::string_view> names;
  for (const Hook& hook : hooks) names.push_back(hook.name);
  const elf::NameSet hooked(names);
  for (const Object& object : process.all()) {
    if (&object == &library) continue;
    for (const elf::Slot& slot : object.elf.slots(hooked)) {
      const Hook& hook = hooks[slot.name];
      if (*hook.original == 0 || slot.value() != *hook.original || rebind(object, slot, hook.wrapper())) continue;
      installed.gaps.push_back(cat(object.path(), " is bound to ", file_name(library.path()), " directly"));
    }
  }
}

}  // namespace

Installed install(const Objects& process, const Object& library, std::span<const Hook> hooks) {
  if (!is_listed(hooks)) {
    tables.at(table_count) = hooks;
    ++table_count;
  }
  Installed installed;
  for (const Hook& hook : hooks) {
    const Elf64_Sym* usual = library.elf.definition(hook.name);
    if (usual == nullptr) continue;
    // The inventory can mistake a library for a reloaded one, whose symbols then point at the wrappers already.
    if (const uintptr_t address = library.elf.address(*usual); address != hook.wrapper()) *hook.original = address;
    if (redirect(library, hook.name, hook.wrapper())) {
      ++installed.hooked;
    } else {
      installed.gaps.push_back(cat("the symbol table of ", file_name(library.path()), " cannot be written"));
    }
  }
  if (installed.hooked != 0) rebind_callers(process, library, hooks, installed);
  return installed;
}

bool install_in_glibc(const Objects& process, std::span<const Hook> hooks) {
  bool is_whole = true;
  for (const Object& object : process.all()) {
    if (is_part_of_glibc(object.map) && !install(process, object, hooks).gaps.empty()) is_whole = false;
  }
  return is_whole;
}

void hide_wrappers_from_dladdr(const Objects& process) {
  if (!is_listed(dladdr_hooks)) install_in_glibc(process, dladdr_hooks);
}

}  // namespace gpushim::loader
