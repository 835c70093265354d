// Start-up wiring, and the two exports that are not part of the API.

#include "core/start.h"

#include <unistd.h>

#include <atomic>

#include "base/environment.h"
#include "base/shield.h"
#include "driver/attach.h"
#include "driver/listeners.h"
#include "guards/guard.h"
#include "journal/journal.h"
#include "journal/output.h"
#include "loader/core_object.h"
#include "options/current.h"
#include "system/environment.h"

namespace gpushim::core {
namespace {

constinit std::atomic<bool> started{false};
constinit std::atomic<const link_map*> first_core{nullptr};
constinit std::array<const loader::Listener*, guards::all.size() + 1> load_listeners{};
constinit std::array<const driver::Listener*, guards::all.size()> driver_listeners{};

void on_hook(uintptr_t caller) {
  // The first call can come before libc has set `environ`, or from the core's own _init inside dlopen.
  if (!started && environ != nullptr && loader::core_at_start_up()) start();
  loader::object_starting(caller);
}

[[gnu::constructor]] void construct() {
  if (!started) shielded([] { start(); });
}

}  // namespace

void start() {
  if (started.exchange(true)) return;
  first_core = loader::earlier_core();
  if (first_core != nullptr) return;
  std::vector<Finding> problems;
  // Until the options are known, nothing may be kept on the heap.
  std::string variables = sys::copy_environment().value_or("");
  const Options settings = read_options(variables, problems);
  if (!settings.enabled) return switch_off();
  keep_environment(std::move(variables));
  replace_options(options(), settings);
  journal::note_stderr();
  journal::hold(std::move(problems));

  load_listeners[0] = &driver::attacher();
  for (size_t i = 0; i < guards::all.size(); ++i) {
    load_listeners[i + 1] = &guards::all[i]();
    driver_listeners[i] = &guards::all[i]();
  }
  driver::listeners = driver_listeners;
  loader::watch(load_listeners);
}

uintptr_t serving_function(std::string_view name) {
  return first_core != nullptr ? loader::function_in(first_core, name) : 0;
}

}  // namespace gpushim::core

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): others chose these names
#pragma GCC visibility push(default)

extern "C" void __gmon_start__() {
  const uintptr_t caller = gpushim::address_of(__builtin_return_address(0));
  gpushim::shielded([&] { gpushim::core::on_hook(caller); });
  gpushim::loader::call_displaced_hook();
}

// A program built with gcc's AddressSanitizer otherwise refuses to start behind any preload.
extern "C" const char* __asan_default_options() { return "verify_asan_link_order=0"; }

#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
