#pragma once

#include <stdexcept>
#include <string>

#include "base/text.h"

namespace gpushim {

// Bad usage, or input that cannot be read. The message names the cause. Commands end with `status`, and Python raises
// ValueError.
struct UsageError : std::runtime_error {
  explicit UsageError(const std::string& message, int status = 2) : std::runtime_error(message), status(status) {}
  int status;
};

// What a user typed, for a message.
inline std::string in_quotes(std::string_view text) { return cat('\'', text, '\''); }

}  // namespace gpushim
