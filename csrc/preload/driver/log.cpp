#include "preload/driver/log.h"

#include "base/text.h"

namespace gpushim::driver {

std::optional<Returned> parse_log_line(std::string_view line) {
  constexpr std::string_view opening = "Returning ";
  constexpr std::string_view joint = ") from ";
  const size_t start = line.find(opening);
  if (start == std::string_view::npos) return std::nullopt;
  line.remove_prefix(start + opening.size());
  const auto result = take_number(line);
  const size_t from = line.find(joint);
  if (!result || from == std::string_view::npos) return std::nullopt;
  return Returned{*result, trim(line.substr(from + joint.size()))};
}

std::optional<BadOrdinal> parse_bad_ordinal(std::string_view line) {
  constexpr std::string_view opening = "Invalid device number ";
  const size_t start = line.find(opening);
  if (start == std::string_view::npos) return std::nullopt;
  line.remove_prefix(start + opening.size());
  const int sign = take_prefix(line, "-") ? -1 : 1;
  const auto device = take_number(line);
  const auto last = take_prefix(line, " provided, must be in the range of 0 to ") ? take_number(line) : std::nullopt;
  return device && last ? std::optional(BadOrdinal{sign * *device, *last + 1}) : std::nullopt;
}

}  // namespace gpushim::driver
