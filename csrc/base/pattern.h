#pragma once

#include <regex.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace gpushim {

// A POSIX extended regular expression, from the C library. Not for the core, as it depends on the locale.
class Pattern {
 public:
  // The whole match, then each group. One that took no part is empty.
  using Groups = std::array<std::string_view, 6>;

  Pattern(const char* expression) {  // NOLINT(google-explicit-constructor): so that tables can hold them
    if (regcomp(&compiled_, expression, REG_EXTENDED) != 0) throw std::bad_alloc();
  }
  Pattern(const Pattern&) = delete;
  Pattern& operator=(const Pattern&) = delete;
  ~Pattern() { regfree(&compiled_); }

  [[nodiscard]] std::optional<Groups> find(std::string_view text) const {
    Groups groups;
    std::array<regmatch_t, groups.size()> places{};
    if (regexec(&compiled_, std::string(text).c_str(), places.size(), places.data(), 0) != 0) return std::nullopt;
    for (size_t i = 0; i < groups.size(); ++i) {
      if (places[i].rm_so >= 0) groups[i] = text.substr(places[i].rm_so, places[i].rm_eo - places[i].rm_so);
    }
    return groups;
  }

 private:
  regex_t compiled_{};
};

}  // namespace gpushim
