#include <getopt.h>

#include <algorithm>
#include <cstdlib>

#include "base/usage_error.h"
#include "commands/cli/command.h"
#include "commands/cli/output.h"
#include "model/options/options.h"

namespace gpushim::commands {
namespace {

constexpr int plain_word = 1;
constexpr int first_flag = 256;

std::string spelling(const Flag& flag) { return cat("--", flag.name, flag.value.empty() ? "" : " ", flag.value); }

std::string usage_of(const Command& command) {
  return std::string(
      trim(cat("usage: gpushim ", command.name, command.flags.empty() ? " " : " [options] ", command.words)));
}

[[noreturn]] void show_help(const Command& command) {
  say(cat(usage_of(command), "\n\n", command.summary, "\n\noptions:\n  -h, --help\n      show this help"));
  for (const Flag& flag : command.flags) say(cat("  ", spelling(flag), '\n', indented(wrapped(flag.help, 94), 6)));
  if (!command.epilogue.empty()) say("\n" + wrapped(command.epilogue, 100));
  std::exit(0);
}

[[noreturn]] void refuse(const Command& command, const std::string& cause) {
  std::fprintf(stderr, "%s\ngpushim %s: %s\n", usage_of(command).c_str(), command.name.c_str(),
               printable(cause).c_str());
  std::exit(2);
}

bool looks_like_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && !contains(word, " ") &&
         word.find_first_not_of("0123456789.", 1) != word.npos;
}

}  // namespace

Words Arguments::all(std::string_view flag) const {
  Words values;
  for (const Argument& argument : in_order) {
    if (argument.flag == flag) values.push_back(argument.value);
  }
  return values;
}

std::optional<std::string> Arguments::last(std::string_view flag) const {
  const Words values = all(flag);
  return values.empty() ? std::nullopt : std::optional(values.back());
}

bool Arguments::disagrees(std::string_view flag) const {
  const Words values = all(flag);
  return std::ranges::any_of(values, [&](const std::string& value) { return value != values[0]; });
}

double Arguments::seconds(std::string_view flag, double otherwise) const {
  if (!has(flag)) return otherwise;
  const std::string text(trim(*last(flag)));
  if (const auto milliseconds = parse_milliseconds(text)) return *milliseconds / 1e3;
  throw UsageError(cat("--", flag, " takes a number of seconds, not ", in_quotes(text)));
}

Arguments parse_arguments(const Command& command, std::span<char*> words) {
  Arguments arguments;
  std::vector<option> options;
  for (const Flag& flag : command.flags) {
    const int takes = flag.value.empty() ? no_argument : flag.value[0] == '[' ? optional_argument : required_argument;
    options.push_back({flag.name.c_str(), takes, nullptr, first_flag + static_cast<int>(options.size())});
  }
  options.insert(options.end(), {{"help", no_argument, nullptr, 'h'}, {}});
  const int count = static_cast<int>(words.size()) + 1;
  char** const argv = words.data() - 1;
  const char* const mode = command.flags_end_at_first_word ? "+:h" : "-:h";
  for (int found = 0, at = optind; (found = getopt_long(count, argv, mode, options.data(), nullptr)) != -1;
       at = optind) {
    if (found == 'h') show_help(command);
    if (found == ':') refuse(command, cat(argv[at], " needs a value"));
    if (found == '?') refuse(command, cat(argv[at], " is not an option here; --help lists them"));
    if (found == plain_word) {
      arguments.in_order.push_back({"", optarg});
      continue;
    }
    // As in `--log $UNSET --strict`, which must not lose the second flag.
    if (optarg != nullptr && optarg == argv[optind - 1] && looks_like_flag(optarg))
      refuse(command, cat(argv[at], " needs a value"));
    Argument given{command.flags[found - first_flag].name, optarg != nullptr ? optarg : "on", contains(argv[at], "=")};
    const bool may_take_next = options[found - first_flag].has_arg == optional_argument && optarg == nullptr;
    if (may_take_next && optind < count && argv[optind][0] != '-') given.value = argv[optind++];
    arguments.in_order.push_back(std::move(given));
  }
  for (; optind < count; ++optind) arguments.in_order.push_back({"", argv[optind], true});

  for (const Flag& flag : command.flags) {
    if (flag.may_repeat || !arguments.disagrees(flag.name)) continue;
    std::fprintf(stderr, "gpushim %s: --%s is given more than once; only the last value, %s, counts\n",
                 command.name.c_str(), flag.name.c_str(), printable(in_quotes(*arguments.last(flag.name))).c_str());
  }
  const Words plain = arguments.all();
  if (plain.size() < command.least_words) refuse(command, command.words + " is required");
  if (plain.size() > command.most_words)
    refuse(command, in_quotes(plain[command.most_words]) + " is one argument too many");
  return arguments;
}

}  // namespace gpushim::commands
