// glibc's messages about a load that it refuses. Frameworks wrap them in words of their own.
#pragma once

#include <optional>
#include <string>

namespace gpushim::rules {

struct Complaint {
  enum class Kind { missing_library, missing_version, missing_symbol, static_tls };

  Kind kind;
  std::string line;
  std::string file;       // the one that it is about
  std::string what = {};  // the symbol or the version
  std::string user = {};  // of the version
};

// The first in `message` that has a finding code.
std::optional<Complaint> find_complaint(std::string_view message);

}  // namespace gpushim::rules
