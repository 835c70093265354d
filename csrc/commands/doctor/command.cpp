#include "commands/doctor/doctor.h"

#include <gnu/libc-version.h>
#include <sys/utsname.h>

#include <algorithm>

#include "base/text.h"
#include "base/usage_error.h"
#include "commands/children/child.h"
#include "commands/cli/output.h"

namespace gpushim::commands {
namespace {

constexpr size_t max_shown_problems = 5;
constexpr size_t max_node_line = 200;

struct StatusWords {
  const char* in_json;
  const char* mark;
  const char* in_tally;
};

// In the order of Check::Status.
constexpr auto status_words = std::to_array<StatusWords>({{"error", "[FAIL]", "failed"},
                                                          {"warning", "[warn]", "with warnings"},
                                                          {"ok", "[ok]", "passed"},
                                                          {"skipped", "[skip]", "skipped"}});

const StatusWords* words_for(const Check& check) { return &status_words.at(static_cast<size_t>(check.status())); }

int doctors_status(const std::vector<Finding>& findings) {
  return exit_status(has_error(findings), judged_all(findings));
}

Fields about_this_machine(const Python* python) {
  utsname system{};
  uname(&system);
  return {{"gpushim", GPUSHIM_VERSION},
          {"python", python != nullptr ? Value(cat(python->version, " (", python->executable, ')')) : Value()},
          {"system", cat("Linux ", system.release, ' ', system.machine, ", glibc ", gnu_get_libc_version())},
          {"torch", unless_empty(python != nullptr ? python->torch_version : "")}};
}

void show_check(const Check& check) {
  say(printable(cat(padded(words_for(check)->mark, 7), padded(check.name, 15), check.summary)));
  size_t problems = 0;
  for (const Severity severity : {Severity::error, Severity::warning}) {
    for (const Finding& finding : check.findings) {
      if (!check.ran && finding.code == "not-checked") continue;  // the summary has said it
      if (finding.severity == severity && ++problems <= max_shown_problems) say(indented(shown(finding), 7));
    }
  }
  if (problems > max_shown_problems)
    say(indented(cat("and ", problems - max_shown_problems, " more, which --json lists"), 7));
}

std::string tally_of(const std::vector<Check>& checks) {
  Words parts;
  for (const StatusWords& words : status_words) {
    if (const auto count = std::ranges::count(checks, &words, words_for))
      parts.push_back(cat(count, ' ', words.in_tally));
  }
  return "Checks: " + join(parts);
}

Value::List records_of(const std::vector<Check>& checks) {
  Value::List records;
  for (const Check& check : checks) {
    Words codes;
    for (const Finding& finding : check.findings) codes.emplace_back(finding.code.name());
    records.emplace_back(Fields{
        {"name", check.name}, {"status", words_for(check)->in_json}, {"summary", check.summary}, {"codes", codes}});
  }
  return records;
}

std::optional<int> expected_gpus(const Arguments& arguments) {
  const auto given = arguments.last("expect-gpus");
  if (!given) return std::nullopt;
  if (!arguments.has("node")) throw UsageError("--expect-gpus goes with --node");
  std::string_view rest = trim(*given);
  const auto count = take_number(rest);
  if (!count || !rest.empty()) throw UsageError("--expect-gpus takes a whole number, not " + in_quotes(*given));
  return count;
}

// The most severe finding comes first, since `sinfo -R` shows only the start of a reason.
std::string node_line(const std::vector<Finding>& findings, const std::string& overview) {
  const int status = doctors_status(findings);
  const bool is_sound = status == status_sound;
  const auto decides = [&](const Finding& finding) {
    if (status == status_faulty) return finding.severity == Severity::error;
    return finding.severity == Severity::warning && (is_sound || finding.code == "not-checked");
  };
  const auto first = std::ranges::find_if(findings, decides);
  std::string line = is_sound ? "ok: " + overview : "";
  if (first == findings.end()) return line;
  line += cat(is_sound ? "; " : "", first->code.name(), ": ", first->summary);
  // Without a `cause`, `why` is only a list of possible causes, so it is left out.
  if (!first->detail("cause").empty() && !first->detail("why").empty()) line += ": " + first->detail("why");
  line = printable(line);
  if (line.size() > max_node_line) {
    size_t end = max_node_line;
    while ((line[end] & 0xc0) == 0x80) --end;
    line = line.substr(0, end) + "...";
  }
  const auto more = std::ranges::count_if(findings, decides) - 1;
  return more > 0 ? cat(line, " (and ", more, " more)") : line;
}

int check_node(Context& context, const Output& output, double timeout, std::optional<int> expected) {
  NodeChecks node = check_node(context, timeout, expected);
  for (Check& check : node.checks) check.findings = output.without_ignored(std::move(check.findings));
  const std::vector<Finding> findings = findings_of(node.checks);
  const std::string line = node_line(findings, node.overview);
  if (output.is_json()) {
    Output::print_json(
        findings, {{"about", about_this_machine(nullptr)}, {"checks", records_of(node.checks)}, {"summary", line}});
  } else {
    say(line);
  }
  return doctors_status(findings);
}

int run_doctor(Context& context, const Arguments& arguments) {
  const Output output(arguments);
  const auto expected = expected_gpus(arguments);
  // Slurm ends a health check after 60 s, and a node's check may wait twice.
  const double timeout = checked_timeout(arguments.seconds("timeout", arguments.has("node") ? 25 : 30));
  if (arguments.has("node")) return check_node(context, output, timeout, expected);

  const Fields about = about_this_machine(context.python());
  if (!output.is_json()) {
    for (const auto& [name, value] : about) {
      if (!value.is_null()) say(printable(padded(name, 8) + value.text()));
    }
    say();
  }
  std::vector<Check> checks;
  run_checks(context, timeout, [&](Check check) {
    check.findings = output.without_ignored(std::move(check.findings));
    if (!output.is_json()) show_check(check);
    checks.push_back(std::move(check));
  });
  const std::vector<Finding> findings = findings_of(checks);
  if (output.is_json()) {
    Output::print_json(findings, {{"about", about}, {"checks", records_of(checks)}});
  } else {
    say(cat('\n', tally_of(checks), judged_all(findings) ? "" : "; not all could be judged"));
  }
  return doctors_status(findings);
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "check this machine and this Python environment",
          .run = run_doctor,
          .flags = with_output_flags(
              {{"node", "", "check the machine alone, leave busy GPUs undisturbed, and print one line for a scheduler"},
               {"expect-gpus", "N", "with --node, fail if fewer GPUs are usable"},
               {"timeout", "SECONDS", "the wait for the driver, and for each GPU (30; 25 with --node)"}}),
          .epilogue =
              "The exit status is 1 for a fault, and otherwise 2 if a check could not be made. A machine without a "
              "GPU, or without Python, is not an error."};
}

}  // namespace gpushim::commands
