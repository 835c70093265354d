// Who built a file, which decides what its user can do about it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "formats/image/releases.h"

namespace gpushim::rules {

enum class Builder : uint8_t {
  other,
  nvidia,  // nobody else can rebuild it, and it chooses among its own kernels
  pytorch,
  pytorch_extension,
  generated,  // by the program, as it runs
};

// `needed` are the libraries that the file links.
Builder builder_of(std::string_view path, std::span<const std::string_view> needed);
bool is_nvidias_package(std::string_view package);
// For a finding's details. Empty for `other`.
std::string_view name_of(Builder builder);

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
