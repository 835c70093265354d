#include "tools/doctor/doctor.h"

#include <gnu/libc-version.h>
#include <sys/utsname.h>

#include <algorithm>

#include "base/text.h"
#include "cli/output.h"
#include "tools/child.h"

namespace gpushim::cli {
namespace {

constexpr size_t max_shown_problems = 5;

struct StatusWords {
  std::string_view status;
  const char* mark;
  const char* in_tally;
};

constexpr auto status_words = std::to_array<StatusWords>({{"error", "[FAIL]", "failed"},
                                                          {"warning", "[warn]", "with warnings"},
                                                          {"ok", "[ok]", "passed"},
                                                          {"skipped", "[skip]", "skipped"}});

Fields about_this_machine(const tools::Python* python) {
  utsname system{};
  uname(&system);
  return {{"gpushim", GPUSHIM_VERSION},
          {"python", python != nullptr ? Value(cat(python->version, " (", python->executable, ')')) : Value()},
          {"system", cat("Linux ", system.release, ' ', system.machine, ", glibc ", gnu_get_libc_version())},
          {"torch", unless_empty(python != nullptr ? python->torch_version : "")}};
}

void show_check(const std::string& name, const tools::Check& check) {
  const char* mark = std::ranges::find(status_words, check.status(), &StatusWords::status)->mark;
  say(printable(cat(padded(mark, 7), padded(name, 15), check.summary)));
  size_t problems = 0;
  for (const Severity severity : {Severity::error, Severity::warning}) {
    for (const Finding& finding : check.findings) {
      if (finding.severity == severity && ++problems <= max_shown_problems) say(indented(shown(finding), 7));
    }
  }
  if (problems > max_shown_problems)
    say(indented(cat("and ", problems - max_shown_problems, " more, which --json lists"), 7));
}

std::string tally_of(const Value::List& checks) {
  Words parts;
  for (const StatusWords& words : status_words) {
    const auto count =
        std::ranges::count(checks, words.status, [](const Value& check) { return check["status"].text(); });
    if (count != 0) parts.push_back(cat(count, ' ', words.in_tally));
  }
  return "Checks: " + join(parts);
}

int run_doctor(Context& context, const Arguments& arguments) {
  const Output output(arguments);
  const double timeout = tools::checked_timeout(arguments.seconds("timeout", 30));
  const Fields about = about_this_machine(context.python());
  if (!output.is_json()) {
    for (const auto& [name, value] : about) {
      if (!value.is_null()) say(printable(padded(name, 8) + value.text()));
    }
    say();
  }
  std::vector<Finding> findings;
  Value::List checks;
  tools::run_checks(context, timeout, [&](const std::string& name, tools::Check check) {
    check.findings = output.without_ignored(std::move(check.findings));
    if (!output.is_json()) show_check(name, check);
    Words codes;
    for (const Finding& finding : check.findings) codes.emplace_back(findings.emplace_back(finding).code.name());
    checks.emplace_back(
        Fields{{"name", name}, {"status", check.status()}, {"summary", check.summary}, {"codes", codes}});
  });
  if (output.is_json()) {
    Output::print_json(findings, {{"about", about}, {"checks", checks}});
  } else {
    say('\n' + tally_of(checks));
  }
  return status_for(findings);
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "check this machine and this Python environment",
          .run = run_doctor,
          .flags = with_output_flags({{"timeout", "SECONDS", "the wait for the driver, and for each GPU (30)"}}),
          .epilogue = "A machine without a GPU, or without Python, is not an error."};
}

}  // namespace gpushim::cli
