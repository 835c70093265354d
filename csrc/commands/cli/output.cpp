#include "commands/cli/output.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/usage_error.h"

namespace gpushim::commands {
namespace {

void write_out(std::string_view text) {
  // A failed write, as to a full disk, must give status 2: status 1 means that a fault was found.
  if (const int error = sys::write_all(STDOUT_FILENO, text)) throw UsageError("stdout: " + sys::error_text(error));
}

}  // namespace

void say(std::string_view text) { write_out(cat(text, '\n')); }

std::string shown(const Finding& finding) {
  return std::string(trim(render(to_record(finding), takes_colour(STDOUT_FILENO))));
}

std::string indented(std::string_view text, size_t spaces) {
  const std::string margin(spaces, ' ');
  return margin + replace_all(text, "\n", '\n' + margin);
}

std::string wrapped(std::string_view text, size_t width) {
  Words lines = {""};
  for (const std::string_view word : split(text, " ")) {
    if (!lines.back().empty() && lines.back().size() + 1 + word.size() > width) lines.emplace_back();
    lines.back() += cat(lines.back().empty() ? "" : " ", word);
  }
  return join(lines, "\n");
}

std::vector<Flag> with_output_flags(std::vector<Flag> flags) {
  flags.push_back({"json", "", "print one JSON object"});
  flags.push_back({"ignore", "CODE[:GLOB]", "lower these findings to notes, besides those in GPUSHIM_IGNORE", true});
  return flags;
}

std::string checked_option(const std::string& flag, const std::string& value) {
  Options options;
  const OptionSpec& spec = *option_flagged(flag);
  if (const Error error = set_option(options, spec, value)) throw UsageError(cat("--", flag, ": ", *error));
  return spec.show(options);
}

Output::Output(const Arguments& arguments) : json_(arguments.has("json")) {
  for (const std::string& value : arguments.all("ignore")) ignored_ += checked_option("ignore", value) + ',';
  Options options;
  if (const Error error = set_option(options, *option_flagged("ignore"), environment("GPUSHIM_IGNORE"))) {
    std::fprintf(stderr, "gpushim: GPUSHIM_IGNORE is not valid, and has no effect: %s\n", printable(*error).c_str());
  }
}

std::vector<Finding> Output::without_ignored(std::vector<Finding> findings) const {
  return apply_ignore(std::move(findings), ignored_);
}

void Output::print_json(const std::vector<Finding>& findings, const Fields& extra, const LongList& more) {
  constexpr size_t written_at_once = 1 << 16;
  std::string text = cat(R"({"schema": )", schema);
  for (const LongList& list : {{"findings", findings.size(), [&](size_t i) { return to_record(findings[i]); }}, more}) {
    if (!list.item) continue;
    text += cat(", \"", list.name, "\": [");
    for (size_t i = 0; i < list.size; ++i) {
      text += cat(i == 0 ? "" : ", ", list.item(i).json());
      if (text.size() > written_at_once) write_out(std::exchange(text, {}));
    }
    text += ']';
  }
  for (const auto& [name, value] : extra) text += cat(", \"", name, "\": ", value.json());
  say(text + '}');
}

}  // namespace gpushim::commands
