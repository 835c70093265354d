// Who is told of the driver's events.
#pragma once

#include <span>

#include "base/shield.h"
#include "preload/driver/events.h"

namespace gpushim::driver {

inline constinit std::span<const Listener* const> listeners;

// For use inside shielded(). A listener that fails does not keep the event from the next.
template <class Event, class... Args>
void tell(Event event, Args&&... args) {
  for (const Listener* listener : listeners) contained([&] { (listener->*event)(args...); });
}

}  // namespace gpushim::driver
