#include "commands/children/in_child.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/resource.h>

#include "base/usage_error.h"
#include "commands/children/child.h"
#include "commands/children/driver_caller.h"
#include "commands/children/keeper.h"
#include "commands/children/nvml.h"
#include "commands/doctor/kernel_test.h"
#include "commands/explainer/server.h"
#include "commands/heal/driver_trial.h"
#include "include/gpushim.h"
#include "packages/library_file.h"

namespace gpushim::commands {
namespace {

Value value_of(const gpushim_value& node) {
  if (node.type == GPUSHIM_STRING) return node.string;
  if (node.type == GPUSHIM_INTEGER || node.type == GPUSHIM_BOOLEAN) return node.integer;
  Fields fields;
  Value::List items;
  for (const gpushim_value& item : std::span(node.items, node.count)) {
    node.type == GPUSHIM_RECORD ? fields.push_back({item.name, value_of(item)}) : items.push_back(value_of(item));
  }
  return node.type == GPUSHIM_RECORD ? Value(fields) : node.type == GPUSHIM_LIST ? Value(items) : Value();
}

// Asking for it also runs the checks that wait to be asked.
Value cores_report() {
  auto* report = reinterpret_cast<decltype(gpushim_report)*>(dlsym(RTLD_DEFAULT, "gpushim_report"));
  const gpushim_value* root = report != nullptr ? report() : nullptr;
  return root != nullptr ? value_of(*root) : Value();
}

// The core diagnoses a failure, so that each rule is written once.
void start_cuda() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw UsageError(dlerror());
  // The core never sees a stub that has no _init.
  if (link_map* map = nullptr; dlinfo(library, RTLD_DI_LINKMAP, &map) == 0)
    answer({{"libcuda", sys::tidy(map->l_name)}});
  const auto worked = [](const char* call, driver::Result code) {
    if (code != driver::success) answer({{"call", call}, {"code", code}});
    return code == driver::success;
  };
  int number = 0;
  if (worked("cuDriverGetVersion", GPUSHIM_CALL(library, cuDriverGetVersion, &number)) &&
      worked("cuInit", GPUSHIM_CALL(library, cuInit, 0)) &&
      worked("cuDeviceGetCount", GPUSHIM_CALL(library, cuDeviceGetCount, &number))) {
    // The core asks no GPU for its name, but it keeps the answers that it sees.
    std::array<char, 256> name{};
    for (int index = 0; index < number; ++index) {
      GPUSHIM_CALL(library, cuDeviceGetName, name.data(), static_cast<int>(name.size()), driver::Ordinal{index});
    }
  }
  const Value report = cores_report();
  answer({{"driver", report["driver"]}, {"devices", report["devices"]}});
}

// As load() in python/gpushim/_inside.py, for libraries that need no Python.
void load_libraries(bool deepbind, std::span<const std::string> targets) {
  // Every interpreter has these, so libraries get away with not linking them.
  for (const char* part : {"libm.so.6", "libdl.so.2", "libpthread.so.0", "libutil.so.1"})
    dlopen(part, RTLD_NOW | RTLD_GLOBAL);
  for (const std::string& target : targets) {
    answer({{"loading", &target - targets.data()}, {"held", sys::loaded_libraries()}});
    if (dlopen(target.c_str(), RTLD_NOW | (deepbind && &target == &targets.back() ? RTLD_DEEPBIND : 0)) == nullptr) {
      return answer({{"refused", dlerror()}});
    }
  }
  cores_report();
  answer({{"loaded", true}, {"held", sys::loaded_libraries()}});
}

}  // namespace

void run_as_child(std::span<const std::string> arguments) try {
  const rlimit no_core_dump{};
  setrlimit(RLIMIT_CORE, &no_core_dump);
  const std::string task = arguments.empty() ? "" : arguments[0];
  if (task == "keep" && arguments.size() > 1) return keep_child(arguments.subspan(1));
  if (task == "start") return start_cuda();
  if (task == "nvml") return answer_for_nvml(arguments.subspan(1));
  if (task == "explain") return serve_job();
  if (task == "driver" && arguments.size() == 2) return heal::try_driver(arguments[1]);
  if (task == "kernel" && arguments.size() == 2) return run_test_kernel(std::stoi(arguments[1]));
  if (task == "load" && arguments.size() > 2) return load_libraries(arguments[1] == "deep", arguments.subspan(2));
  throw UsageError(cat(child_flag, " is for gpushim's own use"));
} catch (const std::bad_alloc&) {
  answer({{"out_of_memory", true}});
  throw;
}

}  // namespace gpushim::commands
