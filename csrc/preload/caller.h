#pragma once

#include <optional>

#include "model/frameworks.h"
#include "preload/loader/address_map.h"

namespace gpushim::guards {

// The file on whose behalf this thread is calling the driver from `caller`. The shared runtime and libffi, among
// others, only ever act for someone else.
std::optional<loader::Mapping> responsible_file(uintptr_t caller);

Frameworks loaded_frameworks();

}  // namespace gpushim::guards
