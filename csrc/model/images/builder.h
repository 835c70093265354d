// Who built a file. The advice on getting another build depends on that.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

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
bool is_torch_library(std::string_view path);
bool is_nvidias_package(std::string_view package);
// For a finding's details. Empty for `other`.
std::string_view name_of(Builder builder);

}  // namespace gpushim::rules
