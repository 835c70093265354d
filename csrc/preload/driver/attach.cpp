#include "preload/driver/attach.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>

#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "preload/driver/hooks.h"
#include "preload/driver/listeners.h"
#include "preload/driver/progress.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/journal/journal.h"
#include "preload/loader/link_maps.h"
#include "preload/loader/scope.h"

namespace gpushim::driver {
namespace {

constinit std::atomic<const link_map*> attached{nullptr};
constinit std::atomic<bool> attached_at_start_up{false};
constinit Shared<std::string, AfterFork::keep> attached_name;  // as the loader has it

// The name counts too, since a preload that wraps CUDA also defines cuInit.
bool is_driver(const loader::Object& object) {
  const std::string_view name = object.elf.soname().empty() ? file_name(object.name) : object.elf.soname();
  return name.starts_with("libcuda.so") && object.elf.defines("cuInit");
}

// A newer driver may add cuFoo_v5 beside a hooked cuFoo. Its signature is unknown, so the report lists it as unwatched.
void note_newer_forms(const loader::Object& driver, std::span<const Hook> table) {
  constexpr int last_version_tried = 9;
  for (const Hook& hook : table) {
    for (int version = 2; version <= last_version_tried; ++version) {
      const std::string form = cat(hook.name, "_v", version);
      if (driver.elf.defines(form) && std::ranges::count(table, form, &Hook::name) == 0) {
        journal::note_unwatched(form + " is not hooked");
      }
    }
  }
}

// Returns how many are hooked.
int install_hooks(const loader::Objects& process, const loader::Object& driver, std::span<const Hook> table) {
  for (const Hook& hook : table) {
    if (!driver.elf.defines(hook.name)) *hook.original = 0;
  }
  const loader::Installed installed = loader::install(process, driver, table);
  for (const std::string& gap : installed.gaps) journal::note_unwatched(gap);
  note_newer_forms(driver, table);
  return installed.hooked;
}

void attach(const loader::Load& load, const loader::Object& driver) {
  constexpr std::array<std::string_view, 1> reaches_kernel = {"ioctl"};
  const bool started_together = driver.at_start_up && !driver.has_started;
  Status fresh;
  fresh.path = driver.path();
  fresh.loaded_in = load.in_progress || started_together ? getpid() : 0;
  fresh.needs_nodes = driver.elf.imports_any(reaches_kernel);
  *attached_name.lock() = driver.name;
  *edit_status() = std::move(fresh);
  forget_devices();

  find_queries(driver.elf);
  set_driver_range(driver.elf.start(), driver.elf.end());
  attached_at_start_up = driver.at_start_up;
  attached = driver.map;
  const int hooked = install_hooks(load.process, driver, hooks());
  edit_status()->hooked = hooked;
  loader::hide_wrappers_from_dladdr(load.process);
  tell(&Listener::attached, load.process, driver);
}

// Runs `work` if the driver is still loaded, and keeps it so meanwhile.
void with_driver_held(Work work) {
  const std::string name = *attached_name.lock();
  void* held = attached != nullptr ? dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (held == nullptr) return;
  if (held == attached) contained(work);
  dlclose(held);
}

class Attacher final : public loader::Listener {
  void loaded(const loader::Load& load) const override {
    for (const loader::Object* object : load.objects) {
      if (!is_driver(*object) || object->map == attached) continue;
      if (attached == nullptr) {
        attach(load, *object);
      } else {
        journal::note_unwatched(cat("a second driver, ", object->path(), ", is not hooked"));
      }
    }
    // Even before there is a driver, since ctypes and the like cache the first address that they get for dladdr.
    if (load.in_progress) loader::hide_wrappers_from_dladdr(load.process);
  }

  // gpushim does not keep the driver loaded: a program that tries a compat driver and closes it must get the real one.
  void unloaded(const loader::Object& object) const override {
    if (object.map != attached) return;
    attached = nullptr;
    set_driver_range(0, 0);
    note_unloaded();
  }
};

constinit const Attacher instance;

}  // namespace

const loader::Listener& attacher() { return instance; }

void add_hooks(const loader::Objects& process, const loader::Object& driver, std::span<const loader::Hook> more) {
  install_hooks(process, driver, more);
  substitute_too(more);
}

void with_attached(void (*use)(const loader::Objects& process, const loader::Object& driver)) {
  with_driver_held([&] {
    // The load hook's own list may hold libraries that have been closed. No list changes during this walk.
    loader::any_loaded([&](uintptr_t /*base*/, loader::Segments /*segments*/) {
      loader::Objects process;
      for (const link_map* map = loader::first_map(attached); map != nullptr; map = map->l_next) process.add(map);
      if (const loader::Object* driver = process.of(attached)) use(process, *driver);
      return true;
    });
  });
}

bool opened_only_by_path() {
  const link_map* map = attached;
  return map != nullptr && !attached_at_start_up && loader::opened_only_by_path(map);
}

void check_late_attach() {
  if (edit_status()->loaded_first() && !initialised_before_fork()) with_driver_held([] { catch_up(); });
}

void complete_device_list() {
  if (initialised_in() != getpid()) return;
  with_driver_held([] {
    identify_all_devices();
    for (const int index : activity().devices_used) name_device(index);
  });
}

}  // namespace gpushim::driver
