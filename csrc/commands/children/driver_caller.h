// Calling the driver as any program does, in a child process.
#pragma once

#include <dlfcn.h>

#include "model/driver_abi.h"

namespace gpushim::commands {

inline constexpr driver::Result no_such_function = -1;

template <class Signature, class... Args>
driver::Result call_driver(void* library, const char* name, Args... args) {
  auto* function = reinterpret_cast<Signature*>(dlsym(library, name));
  return function != nullptr ? function(args...) : no_such_function;
}

#define GPUSHIM_CALL(library, function, ...) \
  gpushim::commands::call_driver<gpushim::driver::abi::function>(library, #function __VA_OPT__(, ) __VA_ARGS__)

}  // namespace gpushim::commands
