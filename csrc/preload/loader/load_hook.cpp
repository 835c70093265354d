#include "preload/loader/load_hook.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "preload/journal/journal.h"
#include "preload/loader/core_object.h"
#include "preload/loader/dlopen_hook.h"
#include "preload/loader/inventory.h"
#include "preload/loader/scope.h"

namespace gpushim::loader {
namespace {

// The hook never waits for this lock. dlopen's own lock keeps threads apart, so it is busy only if our call to malloc
// has itself called dlopen, or for an instant at start-up. The next call of the hook finds whatever was missed.
constinit Shared<Inventory, AfterFork::keep> inventory;
constinit std::span<const Listener* const> subscribers;
constinit std::atomic<void (*)()> displaced_hook{nullptr};
constinit std::atomic<bool> calling_displaced_hook{false};
constinit std::atomic<pthread_t> last_loader{0};
constinit std::atomic<std::chrono::steady_clock::time_point> last_load_time{};

void tell_unloaded(const Object& object) {
  for (const Listener* listener : subscribers) contained([&] { listener->unloaded(object); });
}

// `added` may span several calls of dlopen. The objects that one call brought in share a lookup scope.
void tell_loaded(const Objects& process, std::span<const Object* const> added, const Object* starting) {
  while (!added.empty()) {
    const Scope* scope = load_scope(added[0]->map);
    const auto next = std::ranges::find_if(added, [&](const Object* other) { return load_scope(other->map) != scope; });
    const std::span objects(added.begin(), next);
    const Load load{process, objects, scope != nullptr && std::ranges::count(objects, starting) != 0};
    contained([&] { hook_dlopen(load, subscribers); });
    for (const Listener* listener : subscribers) contained([&] { listener->loaded(load); });
    added = added.subspan(objects.size());
  }
}

// Another object may define __gmon_start__ too, such as a program built with -pg. If the loader would find that
// definition first, the core would never be called, so it is redirected to ours. Either way, ours then calls it.
void claim_hook(const Objects& process) {
  const Object* core = process.of(core_map());
  const Elf64_Sym* ours = core != nullptr ? core->elf.definition(hook_name) : nullptr;
  const Binding winner = process.global(hook_name);
  if (ours == nullptr || winner.provider == nullptr) return journal::note_unwatched("the load hook is not live");
  for (const Object& other : process.all()) {
    const Elf64_Sym* theirs = other.elf.definition(hook_name);
    const bool is_global = other.at_start_up || &other == winner.provider;
    if (theirs == nullptr || !is_global || other.elf.soname() == core->elf.soname()) continue;
    displaced_hook = pointer_to<void()>(other.elf.address(*theirs));
    if (&other == winner.provider && !redirect(other, hook_name, core->elf.address(*ours))) {
      journal::note_unwatched(cat("the load hook is not live: ", other.path(), " defines it first"));
    }
    return;
  }
}

}  // namespace

void make_hook_global() { dlopen(core_map()->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL | RTLD_NODELETE); }

void watch(std::span<const Listener* const> listeners, const link_map* starting) {
  const auto known = inventory.lock();
  subscribers = listeners;
  const auto added = known->update(0, tell_unloaded);
  // Libraries that were loaded together with `starting` may not have run their constructors yet, unless it is the
  // executable, whose constructors run last.
  const bool some_are_waiting = starting != nullptr && starting != first_map(starting);
  for (const Object* object : added) {
    known->objects().of(object->map)->has_started =
        !some_are_waiting || load_scope(object->map) != load_scope(starting);
  }
  contained([&] { claim_hook(known->objects()); });
  tell_loaded(known->objects(), added, starting != core_map() ? known->objects().of(starting) : nullptr);
  if (global_scope() == nullptr)
    journal::note_unwatched("this C library's lookup order is unreadable: lazy bindings go unchecked");
}

void object_starting(uintptr_t caller) {
  const auto known = inventory.try_lock();
  if (!known || subscribers.empty()) return;
  // A start-up object's call does not hold the loader's lock, and another thread may already be inside dlopen.
  if (const Object* object = known->objects().at(caller); object != nullptr && object->at_start_up) return;
  last_loader = pthread_self();
  last_load_time = std::chrono::steady_clock::now();
  const auto added = known->update(caller, tell_unloaded);
  Object* starting = known->objects().at(caller);
  if (starting != nullptr) starting->has_started = true;
  tell_loaded(known->objects(), added, starting);
}

void call_displaced_hook() {
  const auto hook = displaced_hook.load();
  // That hook may chain back to ours.
  if (hook == nullptr || calling_displaced_hook.exchange(true)) return;
  hook();
  calling_displaced_hook = false;
}

bool other_thread_loaded_within(std::chrono::steady_clock::duration time) {
  const pthread_t thread = last_loader;
  return thread != 0 && thread != pthread_self() && std::chrono::steady_clock::now() - last_load_time.load() < time;
}

}  // namespace gpushim::loader
