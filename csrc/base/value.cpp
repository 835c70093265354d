#include "base/value.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/text.h"

namespace gpushim {
namespace {

std::string quote(std::string_view raw) {
  const std::string text = valid_utf8(raw);
  std::string out = "\"";
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are legal JSON, but a terminal that shows the line would obey them.
    const bool c1_control = byte == 0xc2 && static_cast<unsigned char>(text[i + 1]) < 0xa0;
    if (c1_control) byte = text[++i];
    if (byte < 0x20 || byte == 0x7f || c1_control) {
      std::array<char, 8> escaped{};
      out.append(escaped.data(), std::snprintf(escaped.data(), escaped.size(), "\\u%04x", byte));
      continue;
    }
    if (byte == '"' || byte == '\\') out += '\\';
    out += text[i];
  }
  return out + '"';
}

}  // namespace

// Out of line, since inlining a recursive variant at every use doubles the size of the core.
Value::Value() = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) { return *this = Value(other); }
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;
Value::Value(bool flag) : data_(flag) {}
Value::Value(int64_t number) : data_(number) {}
Value::Value(const char* text) : data_(std::string(text)) {}
Value::Value(std::string_view text) : data_(std::string(text)) {}
Value::Value(const std::string& text) : data_(text) {}
Value::Value(List list) : data_(std::move(list)) {}
Value::Value(Fields fields) : data_(std::move(fields)) {}

// Not the variant's own copy: when that runs out of memory, libstdc++ destroys the content that it failed to make.
Value::Value(const Value& other) {
  std::visit([&](auto content) { data_ = std::move(content); }, other.data_);
}

Value field(const Fields& fields, std::string_view name) {
  for (const Field& candidate : fields) {
    if (candidate.name == name) return candidate.value;
  }
  return {};
}

void set_field(Fields& fields, const Field& changed) {
  const auto found = std::ranges::find(fields, changed.name, &Field::name);
  if (found == fields.end()) {
    fields.push_back(changed);
  } else {
    found->value = changed.value;
  }
}

Value Value::operator[](std::string_view name) const {
  const auto* fields = as<Fields>();
  return fields != nullptr ? field(*fields, name) : Value();
}

Value::List Value::items() const { return as<List>() != nullptr ? *as<List>() : List(); }

std::string Value::text() const {
  if (const auto* text = as<std::string>()) return *text;
  if (as<std::monostate>() != nullptr) return {};
  return as<List>() != nullptr ? join(texts()) : json();
}

std::vector<std::string> Value::texts() const {
  std::vector<std::string> parts;
  for (const Value& item : items()) parts.push_back(item.text());
  return parts;
}

std::string Value::json() const {
  if (const auto* flag = as<bool>()) return *flag ? "true" : "false";
  if (const auto* number = as<int64_t>()) return std::to_string(*number);
  if (const auto* text = as<std::string>()) return quote(*text);
  std::vector<std::string> parts;
  if (const auto* list = as<List>()) {
    for (const Value& item : *list) parts.push_back(item.json());
    return cat('[', join(parts), ']');
  }
  if (const auto* fields = as<Fields>()) {
    for (const auto& [name, value] : *fields) parts.push_back(cat(quote(name), ": ", value.json()));
    return cat('{', join(parts), '}');
  }
  return "null";
}

}  // namespace gpushim
