#pragma once

#include <optional>
#include <string>

namespace gpushim::sys {

// The pip or conda package that installed a file, as "name version". It reads package lists, so it is not for hot
// paths.
std::optional<std::string> owning_package(const std::string& path);

}  // namespace gpushim::sys
