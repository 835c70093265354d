// The one table of options behind the GPUSHIM_* variables, `gpushim run`'s flags and configure().
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "model/findings/finding.h"

namespace gpushim {

struct Options {
  struct Ignore {
    Code code;
    std::string glob;  // empty for any file
  };

  bool enabled = true;
  std::chrono::milliseconds retry = std::chrono::seconds(5);
  bool heal_allocator = false;
  bool heal_ptx = false;
  bool heal_libraries = false;
  bool locate = false;
  bool strict_errors = false;
  std::vector<Code> strict_codes;
  std::optional<Severity> print = Severity::warning;
  bool json = false;
  std::vector<Ignore> ignore;
  // Absolute, so that a later chdir does not move it. Optional, as not every compiler allows a constinit string.
  std::optional<std::string> log;

  [[nodiscard]] bool ignores(Code code, const std::string& file) const;
  [[nodiscard]] bool is_strict() const { return strict_errors || !strict_codes.empty(); }
  [[nodiscard]] bool strict_about(Code code) const;
};

// Set in the child of `gpushim load`, where gpushim may install its crash handlers over any others.
inline constexpr const char* trial_variable = "_GPUSHIM_TRIAL";

// Set by `gpushim run` for a program whose own libraries it has healed. It holds JSON: the "repairs" for the core to
// record, and the "preloads" that the program's children are to get.
inline constexpr const char* healed_start_variable = "_GPUSHIM_HEALED";

struct OptionSpec {
  std::string_view flag;  // empty for GPUSHIM itself, which only the environment can set
  const char* variable;
  std::string_view help;
  Error (*parse)(Options& options, std::string_view value);
  // A value that parses back to the same setting.
  std::string (*show)(const Options& options);
  // For a list, `parse` keeps the good items even when it returns the error of a bad one.
  bool is_list = false;
};

// 1, true, yes or on, and their opposites, in any letter case.
std::optional<bool> parse_switch(std::string_view value);

// "30", "30s", "1m30s", or "1 minute, 30 seconds" as Julia prints it.
std::optional<double> parse_milliseconds(std::string_view text);

std::span<const OptionSpec> option_table();
const OptionSpec* option_flagged(std::string_view flag);

// An empty value restores the default. On an error, `options` is unchanged.
Error set_option(Options& options, const OptionSpec& spec, std::string_view value);

// Reads "NAME=value" entries, each followed by a NUL. Each bad value or misspelt name adds a bad-option finding to
// `problems`.
Options read_options(Bytes entries, std::vector<Finding>& problems);

}  // namespace gpushim
