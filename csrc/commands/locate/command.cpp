#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/files.h"
#include "base/text.h"
#include "base/usage_error.h"
#include "commands/children/child.h"
#include "commands/cli/output.h"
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

int locate(Context& /*context*/, const Arguments& arguments) {
  const std::string path = arguments.all()[0];
  const sys::MappedFile file(path);
  const dump::Reading reading =
      file.error() ? dump::Reading{{}, {}, file.error()} : dump::read(file.bytes(), sys::release_pages);
  if (reading.error) throw UsageError(cat(path, ": ", *reading.error));
  return show_reading(Output(arguments), reading, false);
}

}  // namespace

Command locate_command() {
  return {.name = "locate",
          .summary = "name the kernel that faulted in a CUDA core dump, or that a stuck process is running",
          .run = locate,
          .words = "DUMP|PID",
          .least_words = 1,
          .most_words = 1,
          .flags = with_output_flags({})};
}

}  // namespace gpushim::commands
