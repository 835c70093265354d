#include "commands/cli/output.h"

namespace gpushim::commands {

Command path_command() {
  const auto print_path = [](Context& context, const Arguments& /*arguments*/) {
    say(context.preloadable_core());
    return 0;
  };
  return {.name = "path",
          .summary = "print the core's path, for LD_PRELOAD",
          .run = print_path,
          .epilogue = "Example: LD_PRELOAD=$(gpushim path) luajit train.lua"};
}

}  // namespace gpushim::commands
