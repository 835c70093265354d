#pragma once

#include "base/value.h"

namespace gpushim {

// Reads what gpushim's own processes write, so its numbers are integers. Nothing when `text` is anything else.
std::optional<Value> parse_json(std::string_view text);

}  // namespace gpushim
