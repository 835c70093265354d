// String helpers. No iostreams: their locale set-up would run in every process that preloads the core.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace gpushim {

template <class T>
void append(std::string& out, const T& part) {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, char>) {
    out += std::to_string(part);
  } else {
    out += part;
  }
}

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <class Range>
std::string join(const Range& parts, std::string_view separator = ", ") {
  std::string out;
  std::string_view gap;
  for (const auto& part : parts) {
    out += gap;
    append(out, part);
    gap = separator;
  }
  return out;
}

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }
bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes);
bool ends_with_any(std::string_view text, std::initializer_list<std::string_view> suffixes);
std::string replace_all(std::string_view text, std::string_view part, std::string_view replacement);
std::string_view trim(std::string_view text);
// Files of variables, such as Docker's, keep the quotes that a shell would remove.
std::string_view unquoted(std::string_view value);
std::string lower(std::string_view text);
// Splits at any of `separators`, trims each part and drops the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
// The rest of the first line that starts with `label`.
std::string line_after(std::string_view text, std::string_view label);

std::string_view file_name(std::string_view path);
std::string_view directory_name(std::string_view path);
// Removes `prefix` from `text`, and returns whether it was there.
bool take_prefix(std::string_view& text, std::string_view prefix);
// Removes the decimal number that `text` starts with, and returns it.
std::optional<int> take_number(std::string_view& text);

// "0x1f"
std::string in_hex(uint64_t number);

// Counts UTF-8 characters, not bytes.
size_t characters_in(std::string_view text);
// `text` followed by spaces, up to `width` characters.
std::string padded(std::string_view text, size_t width);

// Rewrites each byte that is not valid UTF-8 as \xNN.
std::string valid_utf8(std::string_view text);
// As valid_utf8, and also for characters that would move a terminal's cursor or reorder its text.
std::string printable(std::string_view text);
// The C++ name of a symbol, or the symbol itself.
std::string demangle(std::string_view symbol);

}  // namespace gpushim
