// A subcommand of `gpushim`. To add one, write its file, declare it below and list it in main.cpp.
#pragma once

#include <span>

#include "commands/context.h"

namespace gpushim::commands {

using Words = std::vector<std::string>;

struct Flag {
  std::string name;
  std::string value;  // its name in the help; empty for a switch, and in brackets if it may be left out
  std::string help;
  bool may_repeat = false;  // the command uses every value; otherwise the last one counts, with a notice
};

struct Argument {
  std::string flag;  // empty for a positional argument
  std::string value;
  bool is_attached = false;  // as in --flag=value
};

struct Arguments {
  std::vector<Argument> in_order;

  // With no flag, the positional arguments.
  [[nodiscard]] Words all(std::string_view flag = {}) const;
  [[nodiscard]] std::optional<std::string> last(std::string_view flag) const;
  [[nodiscard]] bool has(std::string_view flag) const { return last(flag).has_value(); }
  // Whether it was given with different values.
  [[nodiscard]] bool disagrees(std::string_view flag) const;
  [[nodiscard]] double seconds(std::string_view flag, double otherwise) const;
};

struct Command {
  std::string name;
  std::string summary;
  int (*run)(Context& context, const Arguments& arguments) = nullptr;  // null if the Python package has the command
  std::string words = {};                                              // the positional arguments, for the usage line
  size_t least_words = 0;
  size_t most_words = 0;
  std::vector<Flag> flags = {};
  std::string epilogue = {};
  bool flags_end_at_first_word = false;
};

inline constexpr size_t any_number = SIZE_MAX;

// `words` follow the command's name. For --help or bad usage, it prints and exits.
Arguments parse_arguments(const Command& command, std::span<char*> words);

Command run_command();
Command path_command();
Command selftest_command();
Command scan_command();
Command load_command();
Command doctor_command();
Command locate_command();
Command explain_command();

// For the Lua and Julia packages, after the flag --binding.
void serve_binding(Context& context, std::span<const std::string> words);

// Replaces this process. `words[0]` is searched for on PATH.
[[noreturn]] void become(const Words& words);

}  // namespace gpushim::commands
