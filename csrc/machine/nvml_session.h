// Loading and calling NVML. It takes tens of milliseconds, but needs no CUDA context.
#pragma once

#include <dlfcn.h>

#include "model/nvml_abi.h"

namespace gpushim::sys::nvml {

template <class Signature, class... Args>
Result call(void* library, const char* name, Args... args) {
  auto* function = reinterpret_cast<Signature*>(dlsym(library, name));
  return function != nullptr ? function(args...) : function_not_found;
}

#define GPUSHIM_NVML(library, function, ...) \
  gpushim::sys::nvml::call<gpushim::sys::nvml::function>(library, #function __VA_OPT__(, ) __VA_ARGS__)

// Calls `ask` with the library, if NVML is there and starts. Otherwise it returns why not.
template <class Ask>
Result in_session(const Ask& ask) {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  const Result started = library != nullptr ? GPUSHIM_NVML(library, nvmlInit_v2) : library_not_found;
  if (started != success) return started;
  ask(library);
  GPUSHIM_NVML(library, nvmlShutdown);
  return success;
}

}  // namespace gpushim::sys::nvml
