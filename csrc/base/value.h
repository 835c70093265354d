// The JSON-shaped tree in which findings and reports travel.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace gpushim {

struct Field;
using Fields = std::vector<Field>;

// NOLINTBEGIN(google-explicit-constructor): the conversions let a tree be written as a literal
class Value {
 public:
  using List = std::vector<Value>;

  Value();
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  Value(bool flag);
  Value(int64_t number);
  Value(const char* text);
  Value(std::string_view text);
  Value(const std::string& text);
  Value(List list);
  Value(Fields fields);
  template <std::integral T>
  Value(T number) : Value(static_cast<int64_t>(number)) {}
  template <class T>
  Value(const std::optional<T>& maybe) : Value(maybe ? Value(*maybe) : Value()) {}
  template <class T>
  Value(const std::vector<T>& items) : Value(List(items.begin(), items.end())) {}

  // The content, if it is a T: bool, int64_t, std::string, List or Fields.
  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&data_);
  }
  // A record's field; null when there is none.
  Value operator[](std::string_view name) const;
  // A list's items; none for anything else.
  [[nodiscard]] List items() const;
  [[nodiscard]] std::vector<std::string> texts() const;
  [[nodiscard]] bool is_null() const { return as<std::monostate>() != nullptr; }
  [[nodiscard]] bool is_true() const { return as<bool>() != nullptr && *as<bool>(); }
  [[nodiscard]] int64_t number() const { return as<int64_t>() != nullptr ? *as<int64_t>() : 0; }
  // For people: a list is joined by commas, and null is empty.
  [[nodiscard]] std::string text() const;
  // One line of valid UTF-8.
  [[nodiscard]] std::string json() const;

 private:
  std::variant<std::monostate, bool, int64_t, std::string, List, Fields> data_;
};
// NOLINTEND(google-explicit-constructor)

struct Field {
  std::string name;
  Value value;
};

inline Value unless_empty(const std::string& text) { return text.empty() ? Value() : Value(text); }

Value field(const Fields& fields, std::string_view name);
// Replaces the field of that name, or adds it.
void set_field(Fields& fields, const Field& changed);

}  // namespace gpushim
