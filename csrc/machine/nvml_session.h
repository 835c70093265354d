// Loading and calling NVML. It takes tens of milliseconds, but needs no CUDA context.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include "base/files.h"
#include "base/stack.h"
#include "base/text.h"
#include "machine/nvml_abi.h"

namespace gpushim::sys::nvml {

template <class Signature, class... Args>
Result call(void* library, const char* name, Args... args) {
  auto* function = reinterpret_cast<Signature*>(dlsym(library, name));
  return function != nullptr ? function(args...) : function_not_found;
}

#define GPUSHIM_NVML(library, function, ...) \
  gpushim::sys::nvml::call<gpushim::sys::nvml::function>(library, #function __VA_OPT__(, ) __VA_ARGS__)

// The toolkit's stub prints a warning on the job's stdout when it is started.
inline bool is_stub(void* library) {
  link_map* map = nullptr;
  return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 && contains(real_path(map->l_name), "/stubs/");
}

// Calls `ask` with the library, on a large stack, if NVML is there and starts. Otherwise it returns why not.
template <class Ask>
Result in_session(const Ask& ask) {
  Result started = library_not_found;
  on_large_stack([&] {
    // Never closed: the host may be using it too, and it is not made to be unloaded.
    void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    if (library != nullptr && !is_stub(library)) started = GPUSHIM_NVML(library, nvmlInit_v2);
    if (started == success) {
      contained([&] { ask(library); });
      GPUSHIM_NVML(library, nvmlShutdown);
    }
    dlerror();
  });
  return started;
}

}  // namespace gpushim::sys::nvml
