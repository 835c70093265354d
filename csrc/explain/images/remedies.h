// How to get a build of a file that this GPU and driver can run. The advice depends on who built it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "formats/image/releases.h"
#include "model/images/builder.h"

namespace gpushim::rules {

// How to get the file with code for these architectures. `package` is "name version".
std::string how_to_get_code(Builder builder, const std::optional<std::string>& package, std::string_view path,
                            std::span<const int> archs);
// The same for a file that a driver for `cuda` can read.
std::string how_to_get_older_build(Builder builder, const std::optional<std::string>& package, std::string_view path,
                                   image::Version cuda);
// The same for a file built with this major version.
std::string how_to_get_older_major(Builder builder, const std::optional<std::string>& package, std::string_view path,
                                   int major);

}  // namespace gpushim::rules
