// The `gpushim` executable. It does not link the core, so no GPUSHIM_* option acts on it, even under a preload.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "base/usage_error.h"
#include "commands/children/in_child.h"
#include "commands/cli/command.h"
#include "commands/cli/output.h"

namespace gpushim::commands {
namespace {

constexpr const char* usage_line = "usage: gpushim [--help] [--version] COMMAND ...";

Command toolchain_command() { return {"toolchain", "check a CUDA build's settings before compiling"}; }
Command report_command() { return {"report", "merge the logs of many ranks and jobs"}; }

constexpr std::array all_commands = {run_command,    path_command,   selftest_command, scan_command,
                                     load_command,   doctor_command, locate_command,   toolchain_command,
                                     report_command, explain_command};

void show_commands() {
  say(cat(usage_line, "\n\nSurvive and explain faults in GPU jobs.\n\ncommands:"));
  for (const auto describe : all_commands) say(cat("  ", padded(describe().name, 11), describe().summary));
}

// The Python package also parses the arguments.
[[noreturn]] void hand_to_python(Context& context, const std::string& name, std::span<char*> words) {
  Words command = context.python_package();
  if (command.empty()) {
    throw UsageError(
        "this command needs gpushim's Python package, which this installation lacks; run `pip install` on gpushim's "
        "source or wheel, or configure the prefix with -DGPUSHIM_PYTHON=ON");
  }
  command.push_back(name);
  command.insert(command.end(), words.begin(), words.end());
  if (name == "toolchain") {
    for (const auto& [variable, value] : context.variables_for_python_package())
      setenv(variable.c_str(), value.c_str(), 1);
  }
  become(command);
}

int dispatch(const std::string& name, std::span<char*> words) {
  Context context;
  for (const auto describe : all_commands) {
    const Command command = describe();
    if (command.name != name) continue;
    // `run` must leave signals and descriptors unchanged for the job.
    if (name != "run") {
      std::signal(SIGPIPE, SIG_DFL);  // to end quietly under `| head`
      std::signal(SIGXFSZ, SIG_IGN);  // so that a write beyond `ulimit -f` returns an error
      if (fcntl(STDOUT_FILENO, F_GETFD) < 0) throw UsageError("stdout is closed");
    }
    if (command.run == nullptr) hand_to_python(context, name, words);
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
