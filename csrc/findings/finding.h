// A finding, and its two forms: a JSON record and text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/value.h"
#include "findings/catalogue.h"

namespace gpushim {

// The version of every JSON record. Fields are only ever added, which leaves it at 1.
inline constexpr int schema = 1;

enum class Severity { note, warning, error };

std::string_view name_of(Severity severity);
std::optional<Severity> severity_named(std::string_view name);

struct Finding {
  Code code;
  Severity severity;
  std::string summary;  // stands alone
  std::string help;     // one fix
  // Those that render() knows by name are printed, and the rest are for programs. Null ones are left out.
  Fields details = {};
  // Findings with the same code and cause are one finding, counted.
  std::string cause = {};
};

// The JSON form, stamped with the time and this process's identity.
Fields to_record(const Finding& finding, int64_t count = 1);

// At most ten lines, each ending in a newline. It takes the JSON form so that logged findings read the same.
std::string render(const Value& record, bool colour = false);

}  // namespace gpushim
