#include "commands/load/load.h"

#include "base/text.h"
#include "commands/cli/output.h"

namespace gpushim::commands {
namespace {

int load_library(Context& context, const Arguments& arguments) {
  const Output output(arguments);
  LoadRequest request{arguments.all("after"), arguments.has("deepbind"),
                      arguments.seconds("timeout", default_load_timeout)};
  request.targets.push_back(arguments.all()[0]);
  const LoadResult result = load(context, request);
  const auto findings = output.without_ignored(result.findings);
  if (output.is_json()) {
    Output::print_json(
        findings,
        {{"library", result.library}, {"loaded", result.loaded}, {"ending", result.ending}, {"output", result.output}});
  } else {
    for (const Finding& finding : findings) {
      // After a failure, a note may be the only lead.
      if (finding.severity != Severity::note || !result.loaded) say(shown(finding));
    }
    say(printable(cat(result.library, !result.loaded ? ": FAILED" : result.is_program ? ": would load" : ": loaded")));
  }
  // --ignore cannot make a failed load pass.
  return exit_status(!result.loaded || has_error(findings), /*judged_all=*/true);
}

}  // namespace

Command load_command() {
  return {
      "load",
      "try a library in a child process, or check a program's libraries",
      load_library,
      "LIB",
      1,
      1,
      with_output_flags({{"deepbind", "", "load it with RTLD_DEEPBIND, as Julia does"},
                         {"after", "LIB", "load this first; may be repeated", true},
                         {"timeout", "SECONDS", "default: 60"}}),
      "LIB is a path, a name such as libcudnn.so.9, or a Python module's name. The library's constructors run, so load "
      "only what you trust. `gpushim scan` runs nothing. LIB may also be the path of a program, whose libraries are "
      "judged without running it."};
}

}  // namespace gpushim::commands
