// The `healing` line of a finding about a library: what GPUSHIM_HEAL=libraries would do, or why it does not.
#pragma once

#include "commands/load/libraries.h"

namespace gpushim::commands::heal {

// Whether GPUSHIM_HEAL has `libraries` here.
bool is_on();

// Adds it, if healing has anything to say about the library that `finding` blames. `asked_for` is the load that
// failed, or empty.
void add_advice(Context& context, const Host& host, Finding& finding, const std::string& asked_for = {});

// The same for each of `findings`.
std::vector<Finding> with_advice(Context& context, const Host& host, std::vector<Finding> findings);

}  // namespace gpushim::commands::heal
