#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/environment.h"
#include "base/environment_copy.h"
#include "base/files.h"
#include "base/preload_list.h"
#include "base/usage_error.h"
#include "commands/children/child.h"
#include "commands/cli/output.h"
#include "commands/run/allocator_choice.h"
#include "commands/run/dump_settings.h"
#include "commands/run/healed_start.h"
#include "model/options/options.h"

namespace gpushim::commands {
namespace {

Options options_in_environment() {
  std::vector<Finding> problems;  // the job reports them
  return read_options(sys::copy_environment().value_or(""), problems);
}

int run_with_core(Context& context, const Arguments& arguments) {
  const Words command = arguments.all();
  Variables variables;
  for (const OptionSpec& spec : option_table()) {
    Words values = spec.flag.empty() ? Words() : arguments.all(spec.flag);
    for (std::string& value : values) value = checked_option(std::string(spec.flag), value);
    if (!values.empty()) variables[spec.variable] = spec.is_list ? join(values, ",") : values.back();
  }
  if (command.empty() || command[0].empty()) {
    throw UsageError("no command was given; write it after --, as in `gpushim run -- python train.py`");
  }
  std::string preloads(environment("LD_PRELOAD"));
  if (const auto allocator = arguments.last("allocator")) {
    Options options = options_in_environment();
    if (!options.enabled) throw UsageError("--allocator needs healing, and GPUSHIM is off; drop one of the two");
    preloads = with_allocator(context, preloads, *allocator);
    // Without healing, every deep-bound library would free the allocator's blocks with glibc. The user's own setting is
    // parsed last, so that it can still turn healing off.
    const OptionSpec& heal = *option_flagged("heal");
    std::string& value = variables.emplace(heal.variable, unquoted(environment(heal.variable))).first->second;
    heal.parse(options, "allocator," + value);
    value = heal.show(options);
  }
  if (const auto directory = arguments.last("dump")) variables.merge(dump_variables(*directory));
  variables["LD_PRELOAD"] = sys::with_core(preloads, context.preloadable_core());
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  for (const auto& [name, value] : variables_for_healed_start(context, options_in_environment(), command[0]))
    setenv(name.c_str(), value.c_str(), 1);
  become(command);
}

}  // namespace

void become(const Words& words) {
  std::vector<char*> arguments;
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  int error = errno;
  // execvp also gives EACCES for a missing command, if some directory on PATH cannot be searched.
  const auto holds_it = [&](std::string_view directory) { return sys::exists(cat(directory, '/', words[0])); };
  if (error == EACCES && !contains(words[0], "/") && std::ranges::none_of(split(environment("PATH"), ":"), holds_it))
    error = ENOENT;
  throw UsageError(cat(words[0], ": ", sys::error_text(error)), error == ENOENT ? 127 : 126);  // as a shell does
}

Command run_command() {
  Command command{"run", "run a command with gpushim preloaded", run_with_core, "-- COMMAND...", 0, any_number};
  for (const OptionSpec& spec : option_table()) {
    const bool is_switch_too = spec.flag == "heal" || spec.flag == "strict" || spec.flag == "locate";
    if (spec.flag.empty()) continue;
    command.flags.push_back({std::string(spec.flag), is_switch_too ? "[VALUE]" : "VALUE",
                             cat(spec.help, " [", spec.variable, ']'), spec.is_list});
  }
  command.flags.push_back(
      {"allocator", "NAME|PATH",
       "use jemalloc, tcmalloc, mimalloc, glibc or this library throughout; implies --heal allocator"});
  command.flags.push_back(
      {"dump", "DIR",
       "have the driver write a light core dump there at a GPU fault, and abort; for a GPU of your own"});
  command.epilogue = "After a bare --strict, --heal or --locate, the -- is needed.";
  command.flags_end_at_first_word = true;
  return command;
}

}  // namespace gpushim::commands
