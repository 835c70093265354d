#include "commands/heal/driver_trial.h"

#include <cstring>
#include <system_error>

#include "commands/children/child.h"
#include "commands/children/driver_caller.h"
#include "model/driver_errors.h"
#include "model/driver_files.h"
#include "model/facts.h"
#include "packages/trust.h"

namespace gpushim::commands::heal {
namespace {

// Such a libcuda may fail with any code. A newer one than the module may be a forward-compatibility build.
bool is_for_another_kernel(const std::string& driver) {
  const sys::Machine machine = sys::read_machine();
  const std::string version = sys::driver_version_of(driver);
  return !version.empty() &&
         (machine.platform != sys::Platform::plain || strverscmp(version.c_str(), machine.module_version.c_str()) < 0);
}

}  // namespace

Value DriverTrials::trial(const std::string& driver, double seconds) try {
  const auto [known, is_new] = answers_.try_emplace(driver);
  if (is_new && seconds > 0)
    known->second = run_child(context_, {context_.command(), child_flag, "driver", driver}, {seconds}).answers;
  return known->second;
} catch (const std::system_error&) {
  return {};
}

Error DriverTrials::fault_of(const std::string& driver) {
  // A libcuda that does not fit says so at once, while one that works may take long to start.
  constexpr double patience_seconds = 2;
  const bool is_stub = disk_.constant_returned_by(driver, "cuInit") == uint32_t{driver::stub_library};
  const Value answer = is_stub ? Value() : trial(driver, std::min(seconds_, patience_seconds));
  const auto code = is_stub ? driver::stub_library : static_cast<driver::Result>(answer["code"].number());
  if (code == driver::stub_library) return "the loader's choice is the CUDA toolkit's stub, on which every call fails";
  if (!answer["refused"].is_null()) return "the loader's choice cannot be loaded: " + answer["refused"].text();
  if (driver::blames_library(code) || (code != driver::success && is_for_another_kernel(driver)))
    return "with the loader's choice, cuInit fails with " + driver::describe(code);
  return {};
}

std::string DriverTrials::best_of(const Paths& drivers) {
  const auto is_unsafe = [](const std::string& driver) { return sys::other_writer_of(driver).has_value(); };
  const std::string machines_own = disk_.real_path(sys::machines_own_libcuda(sys::read_machine()));
  for (const std::string& driver : drivers) {
    if (is_unsafe(driver)) continue;
    if (disk_.real_path(driver) == machines_own) return driver;
    const Value code = trial(driver, seconds_)["code"];
    if (!code.is_null() && code.number() == driver::success) return driver;
  }
  return first_of(drivers, is_unsafe);
}

void try_driver(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_LAZY);
  answer({library != nullptr ? Field{"code", GPUSHIM_CALL(library, cuInit, 0)} : Field{"refused", dlerror()}});
}

}  // namespace gpushim::commands::heal
