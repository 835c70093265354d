// The load hook: how the core learns of each library, before that library's constructors run. Start reading here.
//
// Nearly every shared object has an _init function from glibc's start files, which calls __gmon_start__ if anything in
// the process defines it. The core does (core/start.cpp). dlopen first maps and relocates a library and all its
// dependencies, and only then initialises them one by one. So the first call of the hook sees the whole load with no
// constructor run, which is the one moment at which its symbols can be rebound safely.
//
//   dlopen -> _init -> __gmon_start__ -> object_starting() -> Inventory::update() -> Listener::loaded()
//
// The listeners are the guards, and driver/attach.cpp, which looks for libcuda. The load's later calls find nothing
// new, and return. A load in which no object calls the hook is found at the next one, and is then not `in_progress`.
//
// dlopen holds the dynamic loader's lock throughout, which makes the loader's list of objects safe to walk. The objects
// that came with the executable are initialised without that lock, so watch() reads them once and ignores their calls.
//
// Wrapping dlopen would not do: it returns only after the constructors, and a wrapper loses its caller's run path.
// Nor would LD_AUDIT, which fires before relocation, and keeps a preloaded jemalloc from loading.
//
// In this folder an "object" is a loaded ELF file, a "slot" is a GOT entry or other word that holds a symbol's address,
// to "rebind" is to overwrite a slot, and to "redirect" is to overwrite a symbol, which changes every later lookup.
//
//   link_maps, scope            read the dynamic loader's list of objects, and its search order
//   inventory, objects          keep our own copy of that list, and resolve symbols as the loader would
//   hooks                       put a wrapper in place of a library's function
//   dlopen_hook                 sees each dlopen beforehand, and so the loads that fail
//   address_map, object_files   find the file behind an address, from any thread
//   core_object, readiness      tell how the core itself was loaded, and when it may first call libc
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
  // One of these has just called the hook. If false, they were loaded unseen, and their constructors have run.
  bool in_progress;
};

// Called with the loader's lock held, so a listener must not call the driver or wait for another thread.
class Listener {
 public:
  virtual void loaded(const Load& /*load*/) const {}
  // The object is unmapped already, so its tables must not be read.
  virtual void unloaded(const Object& /*object*/) const {}

  // The rest come from dlopen_hook.h, and without that lock. This thread is about to call dlopen, from `caller`; and
  // it has been given this by dlerror, which another call to the loader would free.
  virtual void opening(std::string_view /*name*/, uintptr_t /*caller*/) const {}
  virtual void complained(std::string_view /*complaint*/) const {}
  // After opening(), and outside the shield, so that it may load other libraries first. Returns the name to open.
  virtual const char* choosing(const char* name, int /*flags*/, uintptr_t /*caller*/) const { return name; }

 protected:
  ~Listener() = default;
};

// Tells `listeners` of all that is loaded, and of each load from now on. Call once, while no other thread can change
// the link maps. `starting` is the object whose constructors are about to run, or null if there is none.
void watch(std::span<const Listener* const> listeners, const link_map* starting);
// For a core that was loaded by dlopen: later libraries find the hook only if it is in the global scope.
void make_hook_global();

// The body of the hook. `caller` is an address in the object whose _init has called it.
void object_starting(uintptr_t caller);
// Calls the definition of the hook that ours displaced, such as that of a program built with -pg.
void call_displaced_hook();

// Whether another thread has called the hook within `time`. It may still be in a constructor, with the loader's lock.
bool other_thread_loaded_within(std::chrono::steady_clock::duration time);

}  // namespace gpushim::loader
