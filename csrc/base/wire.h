// Typed values as bytes, for one of gpushim's processes to send to another of the same build.
//
// It is not JSON, since a path need not be UTF-8. A struct takes part by having a method `members()`, which
// GPUSHIM_MEMBERS writes.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "base/bytes.h"

// Takes all the members' names. Leaving one out does not compile.
#define GPUSHIM_MEMBERS(...)      \
  auto members() {                \
    auto& [__VA_ARGS__] = *this;  \
    return std::tie(__VA_ARGS__); \
  }

namespace gpushim::wire {

template <class T>
void put(std::string& out, const T& value) {
  if constexpr (requires(T copy) { copy.members(); }) {
    std::apply([&](const auto&... member) { (put(out, member), ...); }, const_cast<T&>(value).members());
  } else if constexpr (std::is_convertible_v<T, Bytes>) {
    put(out, value.size());
    out += value;
  } else if constexpr (requires { value.has_value(); }) {
    put(out, value.has_value());
    if (value) put(out, *value);
  } else if constexpr (requires { value.capacity(); }) {
    put(out, value.size());
    for (const auto& item : value) put(out, item);
  } else {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>);
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

// Removes a value from the front of `in`, and returns false if that ends too soon. A string_view points into `in`.
template <class T>
bool take(Bytes& in, T& value) {
  [[maybe_unused]] size_t size = 0;
  if constexpr (requires { value.members(); }) {
    return std::apply([&](auto&... member) { return (take(in, member) && ...); }, value.members());
  } else if constexpr (std::is_convertible_v<T, Bytes>) {
    if (!take(in, size) || size > in.size()) return false;
    value = in.substr(0, size);
    in.remove_prefix(size);
  } else if constexpr (requires { value.has_value(); }) {
    char is_set = 0;
    return take(in, is_set) && (is_set == 0 || take(in, value.emplace()));
  } else if constexpr (requires { value.capacity(); }) {
    if (!take(in, size)) return false;
    while (value.size() < size) {
      if (!take(in, value.emplace_back())) return false;
    }
  } else {
    const auto read = read_at<T>(in, 0);
    if (!read) return false;
    value = *read;
    in.remove_prefix(sizeof value);
  }
  return true;
}

template <class T>
std::string encode(const T& value) {
  std::string out;
  put(out, value);
  return out;
}

// Nothing unless `bytes` are exactly one T.
template <class T>
std::optional<T> decode(Bytes bytes) {
  T value{};
  return take(bytes, value) && bytes.empty() ? std::optional(std::move(value)) : std::nullopt;
}

}  // namespace gpushim::wire
