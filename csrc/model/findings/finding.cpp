#include "model/findings/finding.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/environment.h"
#include "base/text.h"
#include "model/findings/identity.h"

namespace gpushim {
namespace {

constexpr std::array<std::string_view, 3> severity_names = {"note", "warning", "error"};

// The details that are printed, in order.
constexpr auto printed_details = std::to_array<std::string_view>(
    {"launched", "from",    "within", "captured", "maybe",    "source", "callers",   "file",   "kernel",
     "function", "thread",  "symbol", "has",      "found",    "needs",  "allocates", "frees",  "won",
     "lost",     "holders", "where",  "why",      "evidence", "health", "last",      "healing"});
constexpr size_t max_detail_lines = 8;
constexpr size_t max_line_bytes = 1000;

std::string one_line(std::string_view text) {
  if (text.size() <= max_line_bytes) return printable(text);
  size_t end = max_line_bytes;
  while (end > max_line_bytes - 3 && (text[end] & 0xc0) == 0x80) --end;
  return printable(text.substr(0, end)) + "…";
}

std::string labelled(std::string_view label, std::string_view text, size_t width) {
  std::string line = cat("  ", label, ": ");
  line.resize(std::max<size_t>(line.size(), width), ' ');
  return cat(line, one_line(text), '\n');
}

// A fault's or a failed launch's headline names the kernel, so there the line is only for a fuller name.
std::string kernel_line(std::string_view code, const Value& details) {
  for (const char* fuller : {"kernels", "signature"}) {
    if (!details[fuller].is_null()) return details[fuller].text();
  }
  return code == "kernel-fault" || code == "launch-failed" ? "" : details["kernel"].text();
}

std::string annotated(const std::string& path, std::string_view label, const Value& note) {
  return path.empty() || note.text().empty() ? path : cat(path, " (", label, note.text(), ')');
}

// The text of one of `printed_details`. Most are stored as they are printed, and so are "won" and "lost" in old logs.
std::string detail_line(std::string_view code, const Value& details, std::string_view name) {
  if (name == "kernel") return kernel_line(code, details);
  if (name == "file") return annotated(details["file"].text(), "package ", details["package"]);
  if (name == "won" && details["won"].is_null()) {
    const std::string winner = details["winner"].text();
    if (!details["overwritten_by"].is_null()) return annotated(winner, "", details["overwritten_by"]);
    return annotated(annotated(winner, "", details["winner_release"]), "up to ", details["newest_version"]);
  }
  if (name == "lost" && details["lost"].is_null()) {
    if (!details["overwritten"].is_null()) return "the file of " + details["overwritten"].text();
    return annotated(details["loser"].text(), "", details["loser_release"]);
  }
  return details[name].text();
}

}  // namespace

std::string_view name_of(Severity severity) { return severity_names[static_cast<size_t>(severity)]; }

std::optional<Severity> severity_named(std::string_view name) {
  const auto* found = std::ranges::find(severity_names, name);
  if (found == severity_names.end()) return std::nullopt;
  return static_cast<Severity>(found - severity_names.begin());
}

std::string source_file_of(const Value& details) {
  return details[details["file"].is_null() ? "passed_by" : "file"].text();
}

Fields to_record(const Finding& finding, int64_t count) {
  Fields record = {{"schema", schema},           {"code", finding.code.name()}, {"severity", name_of(finding.severity)},
                   {"summary", finding.summary}, {"help", finding.help},        {"count", count}};
  add_identity(record);
  Fields details = finding.details;
  std::erase_if(details, [](const Field& detail) { return detail.value.is_null(); });
  record.push_back({"details", std::move(details)});
  return record;
}

Value::List to_records(const std::vector<Finding>& findings) {
  Value::List records;
  for (const Finding& finding : findings) records.emplace_back(to_record(finding));
  return records;
}

Fields to_message(const Finding& finding) {
  return {{"code", finding.code.name()}, {"severity", name_of(finding.severity)},
          {"summary", finding.summary},  {"help", finding.help},
          {"details", finding.details},  {"cause", finding.cause}};
}

std::optional<Finding> from_record(const Value& record) {
  const auto code = Code::find(record["code"].text());
  const auto severity = severity_named(record["severity"].text());
  const Value details = record["details"];
  if (!code || !severity || details.as<Fields>() == nullptr) return std::nullopt;
  return Finding{
      *code, *severity, record["summary"].text(), record["help"].text(), *details.as<Fields>(), record["cause"].text()};
}

std::string render(const Value& record, bool colour) {
  const std::string severity = record["severity"].text();
  std::string label = one_line(cat(severity, '[', record["code"].text(), ']'));
  if (colour) label = cat("\033[1;", severity == "error" ? 31 : severity == "warning" ? 33 : 36, 'm', label, "\033[0m");
  std::string out = cat("gpushim: ", label, ": ", one_line(record["summary"].text()), '\n');

  const Value details = record["details"];
  const size_t width = details["launched"].is_null() ? 11 : 12;
  size_t lines = 0;
  for (const std::string_view name : printed_details) {
    const auto texts =
        name == "maybe" ? details[name].texts() : std::vector{detail_line(record["code"].text(), details, name)};
    for (const std::string& text : texts) {
      if (!text.empty() && ++lines <= max_detail_lines) out += labelled(name, text, width);
    }
  }
  if (const std::string help = record["help"].text(); !help.empty()) out += labelled("help", help, width);
  return out;
}

Fields with_text(Fields record) {
  record.push_back({"text", trim(render(record))});
  return record;
}

bool takes_colour(int fd) {
  return isatty(fd) == 1 && environment("NO_COLOR").empty() && environment("TERM") != "dumb";
}

}  // namespace gpushim
