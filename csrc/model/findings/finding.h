// A finding, and its two forms: a JSON record and text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/value.h"
#include "model/findings/catalogue.h"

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

  // As text; empty when there is none.
  [[nodiscard]] std::string detail(std::string_view name) const { return field(details, name).text(); }
};

// The file that a finding is about, or for code from memory the one that gave it to the driver. GPUSHIM_IGNORE's globs
// are matched against it.
std::string source_file_of(const Value& details);

// The JSON form, stamped with the time and this process's identity.
Fields to_record(const Finding& finding, int64_t count = 1);

Value::List to_records(const std::vector<Finding>& findings);
// The same without the stamp, and with its cause, for another of gpushim's processes.
Fields to_message(const Finding& finding);
// The reverse of either. Nothing for a record that is no finding, or has a code of a later release.
std::optional<Finding> from_record(const Value& record);

// At most ten lines, each ending in a newline. It takes the JSON form so that logged findings read the same.
std::string render(const Value& record, bool colour = false);
// Adds the field "text", which is that without the last newline.
Fields with_text(Fields record);
// Whether a descriptor is a terminal on which the user wants colour.
bool takes_colour(int fd);

}  // namespace gpushim
