// `report` and `toolchain` belong to the Python package, which also reads their arguments.

#include <cstdlib>

#include "base/usage_error.h"
#include "commands/cli/command.h"

namespace gpushim::commands {
namespace {

[[noreturn]] void hand_to_python(Context& context, const std::string& name, const Arguments& arguments) {
  Words command = context.python_package();
  if (command.empty()) {
    throw UsageError(
        "this command needs gpushim's Python package, which this installation lacks; run `pip install` on gpushim's "
        "source or wheel, or configure the prefix with -DGPUSHIM_PYTHON=ON");
  }
  command.push_back(name);
  for (const std::string& word : arguments.all()) command.push_back(word);
  if (name == "toolchain") {
    for (const auto& [variable, value] : context.variables_for_python_package())
      setenv(variable.c_str(), value.c_str(), 1);
  }
  become(command);
}

}  // namespace

Command toolchain_command() {
  return {.name = "toolchain",
          .summary = "check a CUDA build's settings before compiling",
          .run = [](Context& context, const Arguments& given) -> int { hand_to_python(context, "toolchain", given); },
          .most_words = any_number,
          .style = Command::left_to_python};
}

Command report_command() {
  return {.name = "report",
          .summary = "merge the logs of many ranks and jobs",
          .run = [](Context& context, const Arguments& given) -> int { hand_to_python(context, "report", given); },
          .most_words = any_number,
          .style = Command::left_to_python};
}

}  // namespace gpushim::commands
