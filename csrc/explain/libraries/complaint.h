// glibc's messages about a load that it refuses. Frameworks wrap them in words of their own.
#pragma once

#include <optional>
#include <string>

namespace gpushim::rules {

struct Complaint {
  enum class Kind { missing_library, missing_version, missing_symbol, static_tls, executable_stack };

  Kind kind;
  std::string line;
  std::string file;       // the one that it is about
  std::string what = {};  // the symbol or the version
  std::string user = {};  // the library that needs the version
};

// The first one in `message` that is of a known kind.
std::optional<Complaint> find_complaint(std::string_view message);
// What cuDNN prints before it aborts because one of its parts is missing.
std::optional<Complaint> find_cudnn_complaint(std::string_view output);

}  // namespace gpushim::rules
