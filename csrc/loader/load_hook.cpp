#include "loader/load_hook.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "base/shared.h"
#include "base/text.h"
#include "journal/journal.h"
#include "loader/address_map.h"
#include "loader/scope.h"

namespace gpushim::loader {
namespace {

struct Counters {
  unsigned long long loads = 0;    // NOLINT(google-runtime-int): dl_phdr_info's own type
  unsigned long long unloads = 0;  // NOLINT(google-runtime-int)
};

struct Table {
  Objects objects;
  Counters seen;
  const link_map* last = nullptr;
};

// The hook only tries this lock. The loader's own keeps scans apart, so it is busy only on re-entry from an allocator,
// or for an instant at start-up, and the next call makes up for a missed one.
constinit Shared<Table, AfterFork::keep> table;
constinit std::span<const Listener* const> subscribers;
constinit std::atomic<void (*)()> displaced_hook{nullptr};
constinit std::atomic<const link_map*> cached_core{nullptr};

Counters read_counters() {
  Counters counters;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        *static_cast<Counters*>(data) = {info->dlpi_adds, info->dlpi_subs};
        return 1;
      },
      &counters);
  return counters;
}

const link_map* first_map(const link_map* map) {
  while (map->l_prev != nullptr) map = map->l_prev;
  return map;
}

const link_map* core_map() {
  if (cached_core == nullptr) {
    Dl_info info{};
    void* map = nullptr;
    dladdr1(&cached_core, &info, &map, RTLD_DL_LINKMAP);
    find_scopes(first_map(static_cast<const link_map*>(map)));
    cached_core = static_cast<const link_map*>(map);
  }
  return cached_core;
}

void forget_unloaded(Table& state, uintptr_t caller) {
  std::unordered_set<const Object*> alive;
  // A library that is closed and opened again often gets the same addresses. It shows by calling the hook twice.
  const Object* calling = state.objects.at(caller);
  std::vector<const link_map*> maps;
  for (const link_map* map = first_map(core_map()); map != nullptr; map = map->l_next) maps.push_back(map);
  if (calling != nullptr && calling->announced && std::ranges::count(maps, calling->map) != 0) {
    const Scope* scope = load_scope(calling->map);
    maps.erase(std::ranges::find(maps, scope != nullptr ? scope->maps[0] : calling->map), maps.end());
  }
  for (const link_map* map : maps) {
    const Object* object = state.objects.of(map);
    if (object != nullptr && object->elf.base() == map->l_addr && object->name == map->l_name) alive.insert(object);
  }
  std::vector<const Object*> gone;
  for (const Object& object : state.objects.all()) {
    if (!alive.contains(&object)) gone.push_back(&object);
  }
  for (const Object* object : gone) {
    for (const Listener* listener : subscribers) listener->unloaded(*object);
    state.objects.remove(*object);
  }
}

std::vector<const Object*> add_new_objects(Table& state, uintptr_t caller, Counters now) {
  // While nothing is unloaded, all that is new follows the last map seen.
  const bool only_grown = state.last != nullptr && now.unloads == state.seen.unloads;
  if (!only_grown) forget_unloaded(state, caller);
  std::vector<const Object*> added;
  for (const link_map* map = only_grown ? state.last : first_map(core_map()); map != nullptr; map = map->l_next) {
    state.last = map;
    if (state.objects.of(map) != nullptr) continue;
    if (const Object* object = state.objects.add(map)) added.push_back(object);
  }
  state.seen = now;
  return added;
}

void announce(const Objects& process, std::span<const Object* const> added, const Object* calling) {
  while (!added.empty()) {
    const Scope* scope = load_scope(added[0]->map);
    const auto next = std::ranges::find_if(added, [&](const Object* other) { return load_scope(other->map) != scope; });
    const std::span objects(added.begin(), next);
    const Load load{process, objects, scope != nullptr && std::ranges::count(objects, calling) != 0};
    for (const Listener* listener : subscribers) listener->loaded(load);
    added = added.subspan(objects.size());
  }
}

// Another definition of the hook, ahead of the core's, would leave it blind. Behind it, that one would be lost.
void claim_hook(const Objects& process) {
  const Object* core = process.of(core_map());
  const Elf64_Sym* ours = core != nullptr ? core->elf.definition(hook_name) : nullptr;
  const Binding winner = process.global(hook_name);
  if (ours == nullptr || winner.provider == nullptr) return journal::add_gap("the load hook is not live");
  for (const Object& other : process.all()) {
    const Elf64_Sym* theirs = other.elf.definition(hook_name);
    const bool is_global = other.at_start_up || &other == winner.provider;
    if (theirs == nullptr || !is_global || other.elf.soname() == core->elf.soname()) continue;
    displaced_hook = pointer_to<void()>(other.elf.address(*theirs));
    if (&other == winner.provider && !redirect(other, *theirs, core->elf.address(*ours))) {
      journal::add_gap(cat("the load hook is not live: ", other.path(), " defines it first"));
    }
    return;
  }
}

}  // namespace

bool core_at_start_up() {
  const link_map* core = core_map();
  return global_scope() != nullptr && load_scope(core) == nullptr;
}

std::string core_path() { return file_at(address_of(&cached_core)).value_or(Mapping{core_map()->l_name, 0}).path(); }

const link_map* earlier_core() {
  for (const link_map* map = first_map(core_map()); map != core_map(); map = map->l_next) {
    if (function_in(map, "gpushim_api_version") != 0) return map;
  }
  return nullptr;
}

uintptr_t function_in(const link_map* map, std::string_view name) {
  const elf::Loaded view(map->l_addr, segments_of(map));
  const Elf64_Sym* symbol = view.definition(name);
  return symbol != nullptr ? view.address(*symbol) : 0;
}

void watch(std::span<const Listener* const> listeners) {
  // Later libraries find the hook only in the global scope.
  if (!core_at_start_up()) dlopen(core_map()->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL | RTLD_NODELETE);
  if (global_scope() == nullptr)
    journal::add_gap("this C library's lookup order is unreadable: lazy bindings go unchecked");
  const auto state = table.lock();
  subscribers = listeners;
  const auto added = add_new_objects(*state, 0, read_counters());
  for (const Object* object : added) state->objects.of(object->map)->announced = true;
  claim_hook(state->objects);
  announce(state->objects, added, nullptr);
}

void object_starting(uintptr_t caller) {
  const auto state = table.try_lock();
  if (!state || subscribers.empty()) return;
  // Start-up objects call without the loader's lock, while a constructor's thread may be inside dlopen.
  if (const Object* known = state->objects.at(caller); known != nullptr && known->at_start_up) return;
  const Counters now = read_counters();
  const auto added =
      now.loads == state->seen.loads ? std::vector<const Object*>() : add_new_objects(*state, caller, now);
  Object* calling = state->objects.at(caller);
  if (calling != nullptr) calling->announced = true;
  announce(state->objects, added, calling);
}

void call_displaced_hook() {
  if (const auto hook = displaced_hook.load()) hook();
}

int unseen_objects() {
  std::vector<uintptr_t> starts;
  starts.reserve(1 << 14);  // nothing may throw through the loader's frames
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        auto& list = *static_cast<std::vector<uintptr_t>*>(data);
        const std::span segments(info->dlpi_phdr, info->dlpi_phnum);
        const auto first = std::ranges::find(segments, PT_LOAD, &Elf64_Phdr::p_type);
        if (first != segments.end()) list.push_back(info->dlpi_addr + first->p_vaddr);
        return list.size() == list.capacity() ? 1 : 0;
      },
      &starts);
  return static_cast<int>(std::ranges::count_if(starts, [](uintptr_t start) { return !file_at(start); }));
}

}  // namespace gpushim::loader
