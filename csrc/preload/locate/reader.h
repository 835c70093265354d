// Has the `gpushim` command read a dump. It is large, and laid out as the driver likes, so the core never parses one.
#pragma once

#include <string>

#include "base/bytes.h"
#include "base/value.h"

namespace gpushim::guards {

// Sets `answer` to what `gpushim locate DUMP --json` prints.
Error read_dump(const std::string& reader, int dump, Value& answer);

}  // namespace gpushim::guards
