#include <algorithm>

#include "base/usage_error.h"
#include "commands/cli/output.h"
#include "model/options/spelling.h"

namespace gpushim::commands {
namespace {

void list_codes(const Output& output) {
  Fields titles;
  for (const CatalogueRow& row : catalogue) {
    titles.push_back({std::string(row.code), row.title});
    if (!output.is_json()) say(cat(padded(row.code, 21), row.title));
  }
  if (output.is_json()) Output::print_json({}, {{"codes", titles}});
}

// People paste "error[no-kernel-image]:" from a message.
const CatalogueRow& row_for(std::string_view typed) {
  std::string_view pasted = typed.substr(typed.rfind('[') + 1);
  pasted = pasted.substr(0, pasted.find(']'));
  const std::string code = lower(join(split(pasted, " \t\r\n_"), "-"));
  if (const auto* row = std::ranges::find(catalogue, code, &CatalogueRow::code); row != catalogue.end()) return *row;
  const auto* near = std::ranges::find_if(catalogue, [&](const CatalogueRow& row) {
    return is_misspelling(code, row.code) || (code.size() > 3 && contains(row.code, code)) || contains(code, row.code);
  });
  throw UsageError(
      cat(in_quotes(typed), " is not a finding code; ",
          near != catalogue.end() ? cat("did you mean ", near->code, '?') : "`gpushim explain` lists them"));
}

int explain_code(Context& /*context*/, const Arguments& arguments) {
  const Output output(arguments);
  if (arguments.all().empty()) {
    list_codes(output);
  } else if (const CatalogueRow& row = row_for(arguments.all()[0]); output.is_json()) {
    Output::print_json({}, {{"code", row.code}, {"title", row.title}, {"explanation", row.explanation}});
  } else {
    say(cat(row.code, ": ", row.title));
    for (const std::string_view paragraph : split(row.explanation, "\n")) say('\n' + wrapped(paragraph, 100));
  }
  return 0;
}

}  // namespace

Command explain_command() {
  return {"explain",
          "explain a finding's code",
          explain_code,
          "[CODE]",
          0,
          1,
          with_output_flags(),
          "CODE is one such as no-kernel-image. Without it, all are listed."};
}

}  // namespace gpushim::commands
