#include "loader/load_hook.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "base/shared.h"
#include "base/text.h"
#include "journal/journal.h"
#include "loader/address_map.h"
#include "loader/scope.h"

namespace gpushim::loader {
namespace {

struct Table {
  Objects objects;
  uint64_t loads = 0;  // dlpi_adds at the last scan
  size_t maps = 0;     // how many there were then
};

// The hook only tries this lock. The loader's own keeps scans apart, so it is busy only on re-entry from an allocator,
// or for an instant at start-up, and the next call makes up for a missed one.
constinit Shared<Table, AfterFork::keep> table;
constinit std::span<const Listener* const> subscribers;
constinit std::atomic<void (*)()> displaced_hook{nullptr};
constinit std::atomic<bool> chaining{false};
constinit std::atomic<pthread_t> last_loader{0};
constinit std::atomic<std::chrono::steady_clock::time_point> last_load_time{};
constinit std::atomic<const link_map*> cached_core{nullptr};

// It counts failed loads too, and those of other namespaces.
uint64_t count_loads() {
  uint64_t loads = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        *static_cast<uint64_t*>(data) = info->dlpi_adds;
        return 1;
      },
      &loads);
  return loads;
}

const link_map* map_at(const void* address) {
  Dl_info info{};
  void* map = nullptr;
  return dladdr1(address, &info, &map, RTLD_DL_LINKMAP) != 0 ? static_cast<const link_map*>(map) : nullptr;
}

const link_map* first_map(const link_map* map) {
  while (map->l_prev != nullptr) map = map->l_prev;
  return map;
}

const link_map* core_map() {
  if (cached_core == nullptr) {
    const link_map* map = map_at(&cached_core);
    find_scopes(first_map(map));
    cached_core = map;
  }
  return cached_core;
}

// The first map of the caller's load, unless that load is known already and has only reached its next library. One that
// is closed and opened again often gets the same addresses, and shows by calling the hook a second time.
const link_map* start_of_new_load(const Objects& known, uintptr_t caller) {
  const link_map* map = map_at(pointer_to<void>(caller));
  const Object* object = known.of(map);
  if (map == nullptr || (object != nullptr && object->describes(map) && !object->announced)) return nullptr;
  const Scope* scope = load_scope(map);
  return scope != nullptr ? scope->maps[0] : map;
}

// Only the last `loads` maps can be new, so only those are compared closely.
void forget_unloaded(Table& state, uintptr_t caller, size_t maps, uint64_t loads) {
  std::unordered_set<const Object*> alive;
  const link_map* new_load = start_of_new_load(state.objects, caller);
  for (const link_map* map = first_map(core_map()); map != nullptr; map = map->l_next) {
    const bool surely_old = maps-- > loads;
    if (map == new_load && !surely_old) break;
    const Object* object = state.objects.of(map);
    if (object != nullptr && (surely_old || object->describes(map))) alive.insert(object);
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

std::vector<const Object*> add_new_objects(Table& state, uintptr_t caller, uint64_t all_loads) {
  const uint64_t loads = all_loads - std::exchange(state.loads, all_loads);
  const link_map* first_new = nullptr;
  size_t maps = 0;
  for (const link_map* map = first_map(core_map()); map != nullptr; map = map->l_next) {
    if (maps++ == state.maps) first_new = map;
  }
  // dlpi_subs would tell this without the walk, but glibc miscounts it once there is a second namespace.
  const bool only_grown = maps == std::exchange(state.maps, maps) + loads;
  if (!only_grown && !state.objects.all().empty()) forget_unloaded(state, caller, maps, loads);
  std::vector<const Object*> added;
  for (const link_map* map = only_grown ? first_new : first_map(core_map()); map != nullptr; map = map->l_next) {
    if (state.objects.of(map) != nullptr) continue;
    if (const Object* object = state.objects.add(map)) added.push_back(object);
  }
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
  const auto added = add_new_objects(*state, 0, count_loads());
  // The libraries that came in with the core have yet to start.
  for (const Object* object : added) {
    state->objects.of(object->map)->announced = load_scope(object->map) != load_scope(core_map());
  }
  claim_hook(state->objects);
  announce(state->objects, added, nullptr);
}

void object_starting(uintptr_t caller) {
  const auto state = table.try_lock();
  if (!state || subscribers.empty()) return;
  // Start-up objects call without the loader's lock, while a constructor's thread may be inside dlopen.
  if (const Object* known = state->objects.at(caller); known != nullptr && known->at_start_up) return;
  const uint64_t loads = count_loads();
  const auto added = loads == state->loads ? std::vector<const Object*>() : add_new_objects(*state, caller, loads);
  last_loader = pthread_self();
  last_load_time = std::chrono::steady_clock::now();
  Object* calling = state->objects.at(caller);
  if (calling != nullptr) calling->announced = true;
  announce(state->objects, added, calling);
}

void call_displaced_hook() {
  const auto hook = displaced_hook.load();
  // It may well chain back to this one.
  if (hook == nullptr || chaining.exchange(true)) return;
  hook();
  chaining = false;
}

bool other_thread_loaded_within(std::chrono::steady_clock::duration time) {
  const pthread_t thread = last_loader;
  return thread != 0 && thread != pthread_self() && std::chrono::steady_clock::now() - last_load_time.load() < time;
}

int unseen_objects() {
  std::vector<uintptr_t> starts;
  starts.reserve(1 << 14);  // nothing may throw through the loader's frames
  // A child that is forked during the walk would inherit the loader's list locked. Nothing here allocates, so this
  // fork handler cannot wait on an allocator's.
  static constinit std::mutex walking;
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once,
               [] { pthread_atfork([] { walking.lock(); }, [] { walking.unlock(); }, [] { walking.unlock(); }); });
  std::unique_lock lock(walking);
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        auto& list = *static_cast<std::vector<uintptr_t>*>(data);
        const std::span segments(info->dlpi_phdr, info->dlpi_phnum);
        const auto first = std::ranges::find(segments, PT_LOAD, &Elf64_Phdr::p_type);
        if (first != segments.end()) list.push_back(info->dlpi_addr + first->p_vaddr);
        return list.size() == list.capacity() ? 1 : 0;
      },
      &starts);
  lock.unlock();
  return static_cast<int>(std::ranges::count_if(starts, [](uintptr_t start) { return !file_at(start); }));
}

}  // namespace gpushim::loader
