#include "base/json.h"

#include <charconv>

#include "base/text.h"

namespace gpushim {
namespace {

constexpr int max_json_depth = 32;

bool take_token(std::string_view& text, std::string_view token) {
  text = trim(text);
  return take_prefix(text, token);
}

// gpushim escapes only control characters, which all lie below U+00A0.
bool take_escape(std::string_view& text, std::string& out) {
  constexpr std::string_view letters = "\"\\/bfnrt", meanings = "\"\\/\b\f\n\r\t";
  if (const size_t known = text.empty() ? letters.npos : letters.find(text[0]); known != letters.npos) {
    out += meanings[known];
    text.remove_prefix(1);
    return true;
  }
  unsigned point = 0;
  if (!take_prefix(text, "u00") || text.size() < 2) return false;
  std::from_chars(text.data(), text.data() + 2, point, 16);
  text.remove_prefix(2);
  if (point >= 0x80) out += static_cast<char>(0xc0 | point >> 6);
  out += static_cast<char>(point >= 0x80 ? (point & 0xbf) : point);
  return true;
}

std::optional<std::string> take_string(std::string_view& text) {
  if (!take_token(text, "\"")) return std::nullopt;
  std::string out;
  for (size_t end = 0; (end = text.find_first_of("\"\\")) != text.npos;) {
    out += text.substr(0, end);
    const bool closes = text[end] == '"';
    text.remove_prefix(end + 1);
    if (closes) return out;
    if (!take_escape(text, out)) break;
  }
  return std::nullopt;
}

std::optional<Value> take_value(std::string_view& text, int depth) {
  if (take_token(text, "null")) return Value();
  if (take_token(text, "true")) return Value(true);
  if (take_token(text, "false")) return Value(false);
  if (text.starts_with('"')) {
    const auto string = take_string(text);
    return string ? std::optional<Value>(*string) : std::nullopt;
  }
  const bool is_record = take_token(text, "{");
  if (!is_record && !take_token(text, "[")) {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    text.remove_prefix(end - text.data());
    return error == std::errc() ? std::optional<Value>(number) : std::nullopt;
  }
  Fields fields;
  Value::List items;
  for (bool first = true; !take_token(text, is_record ? "}" : "]"); first = false) {
    if (depth == max_json_depth || (!first && !take_token(text, ","))) return std::nullopt;
    auto name = is_record ? take_string(text) : "";
    auto item = name && (!is_record || take_token(text, ":")) ? take_value(text, depth + 1) : std::nullopt;
    if (!item) return std::nullopt;
    is_record ? fields.push_back({std::move(*name), std::move(*item)}) : items.push_back(std::move(*item));
  }
  return is_record ? Value(std::move(fields)) : Value(std::move(items));
}

}  // namespace

std::optional<Value> parse_json(std::string_view text) {
  auto value = take_value(text, 0);
  return trim(text).empty() ? value : std::nullopt;
}

}  // namespace gpushim
