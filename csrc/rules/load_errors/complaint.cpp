#include "rules/load_errors/complaint.h"

#include <algorithm>

#include "base/pattern.h"
#include "base/text.h"

namespace gpushim::rules {
namespace {

constexpr size_t max_complaint_size = 8192;

// A path may hold spaces, and a bare name may not.
std::string_view library_in(std::string_view words) {
  return words.substr(std::min(words.find('/'), words.find_last_of(" \t:'\"") + 1));
}

std::optional<Complaint> parse_complaint(std::string_view line) {
  using enum Complaint::Kind;
  static const std::array<std::pair<Complaint::Kind, Pattern>, 5> forms = {{
      {missing_library, ": cannot open shared object file: No such file"},
      {missing_version, ": version [`']([^']+)' not found [(]required by (.+)[)]"},
      {missing_symbol, ": undefined symbol: ([A-Za-z0-9_.$]*[A-Za-z0-9_])"},
      {missing_symbol, ": symbol ([A-Za-z0-9_.$]+),? version [^ ]+ not defined in file"},
      {static_tls, ": cannot allocate memory in static TLS block"},
  }};
  for (const auto& [kind, pattern] : forms) {
    const auto found = pattern.find(line);
    if (!found) continue;
    std::string_view file = line.substr(0, (*found)[0].data() - line.data());
    if (const size_t colon = file.rfind(": "); colon != std::string_view::npos) file.remove_prefix(colon + 2);
    if (kind == missing_library) file = library_in(file);
    if (file.empty()) continue;
    return Complaint{kind, std::string(line), std::string(file), std::string((*found)[1]), std::string((*found)[2])};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Complaint> find_complaint(std::string_view message) {
  for (const std::string_view line : split(message, "\r\n")) {
    if (auto complaint = line.size() <= max_complaint_size ? parse_complaint(line) : std::nullopt) return complaint;
  }
  return std::nullopt;
}

}  // namespace gpushim::rules
