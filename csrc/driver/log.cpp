#include "driver/log.h"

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

}  // namespace gpushim::driver
