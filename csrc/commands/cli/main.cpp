// The `gpushim` executable. It does not link the core, so no GPUSHIM_* option acts on it, even under a preload.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "base/usage_error.h"
#include "commands/children/in_child.h"
#include "commands/cli/command.h"
#include "commands/cli/output.h"

namespace gpushim::commands {
namespace {

constexpr const char* usage_line = "usage: gpushim [--help] [--version] COMMAND ...";

void show_commands() {
  say(cat(usage_line, "\n\nSurvive and explain faults in GPU jobs.\n\ncommands:"));
  for (const auto describe : all_commands) {
    const Command command = describe();
    say(cat("  ", padded(command.name, 11), command.summary));
  }
}

int dispatch(const std::string& name, std::span<char*> words) {
  Context context;
  for (const auto describe : all_commands) {
    const Command command = describe();
    if (command.name != name) continue;
    // `run` hands its signals and descriptors on as they are.
    if (name != "run") {
      std::signal(SIGPIPE, SIG_DFL);  // to end quietly under `| head`
      std::signal(SIGXFSZ, SIG_IGN);  // so that a write beyond `ulimit -f` fails as one to a full disk does
      if (fcntl(STDOUT_FILENO, F_GETFD) < 0) throw UsageError("stdout is closed");
    }
    return command.run(context, parse_arguments(command, words));
  }
  if (name == child_flag) {
    run_as_child(Words(words.begin(), words.end()));
  } else if (name == "--binding") {
    serve_binding(context, Words(words.begin(), words.end()));
  } else if (name == "--version") {
    say("gpushim " GPUSHIM_VERSION);
  } else if (name == "--help" || name == "-h") {
    show_commands();
  } else {
    const std::string cause = name.empty() ? "a command is needed" : in_quotes(printable(name)) + " is not a command";
    std::fprintf(stderr, "%s\ngpushim: %s; --help lists them\n", usage_line, cause.c_str());
    return status_not_judged;
  }
  return 0;
}

}  // namespace
}  // namespace gpushim::commands

int main(int argc, char** argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  const auto fail = [&](const char* cause, int status) {
    std::fprintf(stderr, "gpushim %s: %s\n", name.c_str(), gpushim::printable(cause).c_str());
    return status;
  };
  try {
    return gpushim::commands::dispatch(name, std::span(argv, argc).subspan(std::min(argc, 2)));
  } catch (const gpushim::UsageError& error) {
    return fail(error.what(), error.status);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", gpushim::status_not_judged);
  } catch (const std::exception& error) {
    return fail(error.what(), gpushim::status_not_judged);
  }
}
