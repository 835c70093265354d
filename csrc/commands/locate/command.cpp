#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/text.h"
#include "base/usage_error.h"
#include "commands/children/child.h"
#include "commands/cli/output.h"
#include "commands/locate/request.h"
#include "commands/locate/wording.h"
#include "formats/dump/dump.h"

namespace gpushim::commands {
namespace {

constexpr size_t max_shown_faults = 5;
constexpr size_t max_listed_faults = 1000;

// Prints a dump's faults, or else its running kernels, and returns the exit status.
int show_reading(const Output& output, const dump::Reading& reading, bool was_requested) {
  std::vector<Finding> findings;
  for (const dump::Site& site : reading.faults) {
    if (findings.size() < max_listed_faults) findings.push_back(dump::kernel_fault(site));
  }
  findings = output.without_ignored(std::move(findings));
  if (output.is_json()) {
    Output::print_json(findings, {{"running", dump::running_records(reading)}});
  } else if (findings.empty()) {
    say(cat(was_requested ? "" : "The dump records no fault.\n", dump::running_text(reading)));
  } else {
    for (size_t i = 0; i < std::min(findings.size(), max_shown_faults); ++i) say(shown(findings[i]));
    if (findings.size() > max_shown_faults) {
      say(cat("and faults at ", reading.faults.size() - max_shown_faults, " more places, which --json lists"));
    }
  }
  return exit_status(has_error(findings), /*judged_all=*/true);
}

// Nothing for a dump's path.
std::optional<int> pid_named(const std::string& word) {
  std::string_view rest = trim(word);
  const auto number = take_number(rest);
  return rest.empty() && !sys::has_entry(word) ? number : std::nullopt;
}

void confirm_ending(const std::string& process) {
  if (isatty(STDIN_FILENO) == 0) throw UsageError(cat("taking a dump ends ", process, "; add --yes to go ahead"));
  std::fprintf(stderr, "Taking a dump ends %s. Go ahead? [y/N] ", process.c_str());
  std::array<char, 64> line{};
  const std::string reply = std::fgets(line.data(), line.size(), stdin) != nullptr ? lower(trim(line.data())) : "";
  if (reply != "y" && reply != "yes") throw UsageError("the process was left running");
}

int locate(Context& /*context*/, const Arguments& arguments) {
  const Output output(arguments);
  const double timeout = checked_timeout(arguments.seconds("timeout", 60));
  std::string subject = arguments.all()[0];
  dump::Reading reading;
  const auto pid = pid_named(subject);
  if (pid) {
    const dump::ArmedProcess process(*pid);
    if (!arguments.has("yes")) confirm_ending(process.label());
    reading = process.take_dump(timeout);
    subject = "the dump of " + process.label();
  } else {
    reading = dump::read_file(subject);
  }
  if (reading.error) throw UsageError(cat(subject, ": ", *reading.error));
  return show_reading(output, reading, pid.has_value());
}

}  // namespace

Command locate_command() {
  return {.name = "locate",
          .summary = "name the kernel that faulted in a CUDA core dump, or that a stuck process is running",
          .run = locate,
          .words = "DUMP|PID",
          .least_words = 1,
          .most_words = 1,
          .flags = with_output_flags({{"yes", "", "end the process without asking"},
                                      {"timeout", "SECONDS", "the wait for a process's dump (60)"}}),
          .epilogue =
              "The process must run with GPUSHIM_LOCATE=on, and taking its dump ends it. The exit status is 1 "
              "if the dump records a fault, and 2 if there is none to read."};
}

}  // namespace gpushim::commands
