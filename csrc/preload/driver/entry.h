// The wrapper that stands in for one of the driver's functions, and passes each call to its handler.
#pragma once

#include <atomic>

#include "preload/driver/events.h"
#include "preload/loader/hooks.h"

namespace gpushim::driver {

// Whether the driver is calling itself, as one that is not linked with -Bsymbolic does through the wrappers.
bool is_own_call(uintptr_t caller);

// `Handler::handle` gets the call, the driver's function and the host's arguments.
template <loader::FunctionName name, class Handler, class Signature>
struct Entry;

template <loader::FunctionName name, class Handler, class... Args>
struct Entry<name, Handler, Result(Args...)> {
  static inline constinit std::atomic<uintptr_t> original{0};

  static Result wrapper(Args... args) {
    auto* function = pointer_to<Result(Args...)>(original.load(std::memory_order_acquire));
    if (function == nullptr) return not_initialised;  // a pointer that has outlived its driver
    const uintptr_t caller = address_of(__builtin_return_address(0));
    if (is_own_call(caller)) return function(args...);
    return Handler::handle(Call{{name.text.data(), name.text.size() - 1}, caller}, function, args...);
  }
};

}  // namespace gpushim::driver
