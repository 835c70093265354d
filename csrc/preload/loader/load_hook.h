// Control between a library's relocation and its constructors.
//
// Wrapping dlopen or dlsym is no substitute: a wrapper loses its caller's run path and RTLD_NEXT, and deep-bound
// callers bypass it.
#pragma once

#include <chrono>
#include <span>
#include <string_view>

#include "preload/loader/objects.h"

namespace gpushim::loader {

inline constexpr std::string_view hook_name = "__gmon_start__";

// The objects of one dlopen, or those of start-up.
struct Load {
  const Objects& process;
  std::span<const Object* const> objects;  // the one that was asked for comes first
  // The hook was called by one of these. Otherwise they were loaded unseen, and their constructors have run.
  bool in_progress;
};

// Called with the loader's lock held, so a listener must not call the driver or wait for another thread.
class Listener {
 public:
  virtual void loaded(const Load& /*load*/) const {}
  // The object's memory is gone already.
  virtual void unloaded(const Object& /*object*/) const {}

 protected:
  ~Listener() = default;
};

// Tells `listeners` of all that is loaded, and of each load from now on. Call once, while no other thread can change
// the link maps. `starting` is the object whose constructors are about to run, or null if there is none.
void watch(std::span<const Listener* const> listeners, const link_map* starting);
// For a core that came by dlopen: later libraries find the hook only in the global scope.
void make_hook_global();

// The body of the hook.
void object_starting(uintptr_t caller);
// Calls the definition of the hook that ours displaced, such as that of a program built with -pg.
void call_displaced_hook();

// If so, that thread may still be in a library's constructor, holding the loader's lock.
bool other_thread_loaded_within(std::chrono::steady_clock::duration time);

}  // namespace gpushim::loader
