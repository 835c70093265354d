// Environment variables.
//
// getenv can crash while another thread is in setenv, and the core runs where the host reads nothing, such as inside
// dlopen. So the core keeps a copy, which sys::refresh_environment() renews. Without a copy these read the real thing.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gpushim {

// Nothing when it is unset.
std::optional<std::string_view> variable(const char* name);
// Empty when it is unset.
inline std::string_view environment(const char* name) { return variable(name).value_or(""); }

// `entries` are "NAME=value", each followed by a NUL. Values that were read earlier stay valid.
void keep_environment(std::string entries);

}  // namespace gpushim
