#include "preload/driver/dumps.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/memory.h"
#include "base/shared.h"
#include "base/shield.h"
#include "preload/driver/abort.h"
#include "preload/driver/function.h"
#include "preload/driver/listeners.h"

namespace gpushim::driver {
namespace {

// Skips unrelocated images, and global, shared, local and constant memory. Never add 16, which skips the abort: the
// next synchronisation or copy after a fault then returns success.
constexpr int light_dump = 1 | 2 | 4 | 8 | 32;

constinit Function<abi::cuCoredumpGetAttributeGlobal> get_dump_setting;
constinit Function<abi::cuCoredumpSetAttributeGlobal> set_dump_setting;
constinit Shared<std::optional<elf::Loaded>, AfterFork::keep> dumping_driver;

template <class T>
bool set_dump_value(abi::DumpSetting setting, T value) {
  size_t size = sizeof value;
  return set_dump_setting(setting, &value, &size);
}

bool set_dump_path(abi::DumpSetting setting, std::string path) {
  size_t size = path.size() + 1;
  return set_dump_setting(setting, path.data(), &size);
}

[[noreturn]] void abort_for_driver() {
  std::optional<int> status;
  shielded([&] { tell(&Listener::aborting, status); });
  if (status) sys::abort_with_status(*status);
  std::abort();
}

// Rebinds the driver's own slot for abort(). A SIGABRT handler would be replaced by any that the host installs later.
bool catch_drivers_abort() {
  constexpr std::array<std::string_view, 1> names = {"abort"};
  const std::optional<elf::Loaded> driver = *dumping_driver.lock();
  const auto slots = driver.value().slots(elf::NameSet(names));
  return !slots.empty() && std::ranges::all_of(slots, [&](const elf::Slot& slot) {
    return sys::overwrite(slot.address, reinterpret_cast<uintptr_t>(&abort_for_driver),
                          driver->protection(slot.address));
  });
}

}  // namespace

void find_dump_functions(const elf::Loaded& driver) {
  get_dump_setting.find(driver, "cuCoredumpGetAttributeGlobal");
  set_dump_setting.find(driver, "cuCoredumpSetAttributeGlobal");
  *dumping_driver.lock() = driver;
}

bool dumps_are_on() {
  return std::ranges::any_of(std::array{abi::DumpSetting::on_fault, abi::DumpSetting::on_request}, [](auto setting) {
    bool is_on = false;
    size_t size = sizeof is_on;
    return get_dump_setting(setting, &is_on, &size) && is_on;
  });
}

bool arm_dumps(const std::string& file) {
  using enum abi::DumpSetting;
  return set_dump_value(flags, light_dump) && catch_drivers_abort() && set_dump_path(file_path, file) &&
         set_dump_value(on_fault, true);
}

void stop_arming_dumps() { set_dump_value(abi::DumpSetting::on_fault, false); }

bool set_request_pipe(const std::string& path) { return set_dump_path(abi::DumpSetting::pipe_path, path); }

void take_dump_requests(bool on) { set_dump_value(abi::DumpSetting::on_request, on); }

}  // namespace gpushim::driver
