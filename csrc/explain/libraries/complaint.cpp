#include "explain/libraries/complaint.h"

#include <algorithm>
#include <span>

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
  static const std::array<std::pair<Complaint::Kind, Pattern>, 6> forms = {{
      {missing_library, ": cannot open shared object file: No such file"},
      {missing_version, ": version [`']([^']+)' not found [(]required by (.+)[)]"},
      {missing_symbol, ": undefined symbol: ([A-Za-z0-9_.$]*[A-Za-z0-9_])"},
      {missing_symbol, ": symbol ([A-Za-z0-9_.$]+),? version [^ ]+ not defined in file"},
      {static_tls, ": cannot allocate memory in static TLS block"},
      {executable_stack, ": cannot enable executable stack as shared object requires"},
  }};
  for (const auto& [kind, pattern] : forms) {
    const auto found = pattern.find(line);
    if (!found) continue;
    std::string_view file = line.substr(0, (*found)[0].data() - line.data());
    if (const size_t colon = file.rfind(": "); colon != std::string_view::npos) file.remove_prefix(colon + 2);
    if (kind == missing_library || kind == executable_stack) file = library_in(file);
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

std::optional<Complaint> find_cudnn_complaint(std::string_view output) {
  // cuDNN 8 quotes the loader. cuDNN 9 lists the names that it tried, and then the function that it was after.
  static const Pattern tried("Unable to load any of [{].*(libcudnn_[a-z_]+[.]so[.][0-9]+)[,}]");
  const auto lines = split(output, "\r\n");
  for (const std::string_view line : std::span(lines).last(std::min<size_t>(lines.size(), 3))) {
    if (line.size() > max_complaint_size) continue;
    if (auto quoted = contains(line, "Could not load library libcudnn_") ? parse_complaint(line) : std::nullopt)
      return quoted;
    if (const auto found = tried.find(line)) {
      return Complaint{Complaint::Kind::missing_library, std::string(line), std::string((*found)[1])};
    }
  }
  return std::nullopt;
}

}  // namespace gpushim::rules
