// Start-up wiring, and the two exports that are not part of the API.
//
// The core starts at the first call of its load hook, or else in its constructor. Behind a library that wraps libc it
// waits for the executable's call of the hook, which comes after every library's constructors: see readiness.h.

#include "preload/core/start.h"

#include <unistd.h>

#include <atomic>

#include "base/environment.h"
#include "base/environment_copy.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/options/current.h"
#include "preload/core/configure.h"
#include "preload/core/strict_gaps.h"
#include "preload/driver/attach.h"
#include "preload/driver/listeners.h"
#include "preload/guard.h"
#include "preload/journal/family.h"
#include "preload/journal/journal.h"
#include "preload/journal/output.h"
#include "preload/loader/core_object.h"
#include "preload/loader/link_maps.h"
#include "preload/loader/readiness.h"

namespace gpushim::core {
namespace {

constinit std::atomic<bool> started{false};  // also set once it is known that the core will stay off
constinit std::atomic<const link_map*> first_core{nullptr};
constinit std::array<const loader::Listener*, guards::all.size() + 1> load_listeners{};
constinit std::array<const driver::Listener*, guards::all.size()> driver_listeners{};

void start(const link_map* starting) {
  std::vector<Finding> problems;
  std::string variables = sys::copy_environment().value_or("");
  const Options settings = read_options(variables, problems);
  if (!settings.enabled) return switch_off();
  if (!loader::core_at_start_up()) loader::make_hook_global();
  keep_environment(std::move(variables));
  replace_options(options(), settings);
  pin_log_directory();
  journal::note_start();
  journal::start_family();
  for (Finding& gap : strict_gaps(settings)) problems.push_back(std::move(gap));
  journal::hold(std::move(problems));

  load_listeners[0] = &driver::attacher();
  for (size_t i = 0; i < guards::all.size(); ++i) {
    load_listeners[i + 1] = &guards::all[i]();
    driver_listeners[i] = &guards::all[i]();
  }
  driver::listeners = driver_listeners;
  // This walks the link maps without dl_iterate_phdr's lock, which a profiler's malloc may need. That is safe: if a
  // constructor has started a thread that calls dlopen, that thread gets here first, holding dlopen's lock.
  loader::watch(load_listeners, starting);
}

// Detects GPUSHIM=off with no system call and no heap. Once main has begun, another thread may be in setenv, so the
// check is then left to start().
bool is_plainly_off() {
  constexpr std::string_view name = "GPUSHIM=";
  char** entry = loader::main_has_begun() ? nullptr : sys::find_entry(name);
  return entry != nullptr && parse_switch(unquoted(*entry + name.size())) == false;
}

// False if the core must wait before it calls libc, is switched off, or is a second copy.
bool may_start(const link_map* starting) {
  first_core = loader::earlier_core();
  if (first_core == nullptr && !loader::wrappers_are_ready(starting)) return false;
  if (first_core == nullptr && !is_plainly_off()) return true;
  switch_off();
  started = true;
  return false;
}

void start_once(const link_map* starting) {
  if (!started.exchange(true)) start(starting);
}

void on_hook(uintptr_t caller) {
  // The first call can come before libc has set `environ`, or from the core's own _init inside dlopen.
  if (!started && environ != nullptr && may_start(loader::map_at(caller))) {
    shielded([&] {
      if (loader::core_at_start_up()) start_once(loader::map_at(caller));
    });
  }
  if (started && options().enabled) shielded([&] { loader::object_starting(caller); });
  loader::call_displaced_hook();
}

[[gnu::constructor]] void construct() {
  if (!loader::has_glibc()) return switch_off();
  if (!started && may_start(loader::core_map())) shielded([] { start_once(loader::core_map()); });
}

}  // namespace

void start_if_waiting() {
  if (!started) start_once(nullptr);
}

uintptr_t serving_function(std::string_view name) {
  return first_core != nullptr ? loader::function_in(first_core, name) : 0;
}

}  // namespace gpushim::core

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): others chose these names
#pragma GCC visibility push(default)

extern "C" void __gmon_start__() {
  if (gpushim::loader::has_glibc()) gpushim::core::on_hook(gpushim::address_of(__builtin_return_address(0)));
}

// A program built with gcc's AddressSanitizer otherwise refuses to start behind any preload.
extern "C" const char* __asan_default_options() { return "verify_asan_link_order=0"; }

#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
