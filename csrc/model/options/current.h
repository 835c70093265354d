// This process's options. Readers take no lock: a change publishes a whole new set.
#pragma once

#include "model/options/options.h"

namespace gpushim {

// The reference stays valid for the life of the process.
const Options& options();

// For GPUSHIM=off, under which no other option matters and nothing may stay on the heap.
void switch_off();

// Fails when another thread has replaced `expected` meanwhile.
bool replace_options(const Options& expected, Options next);

// Applies `change` to a copy of the options, and publishes the copy unless it returns an error.
template <class Change>
Error change_options(Change change) {
  while (true) {
    const Options& before = options();
    Options after = before;
    if (Error error = change(after)) return error;
    if (replace_options(before, std::move(after))) return {};
  }
}

}  // namespace gpushim
