#include "model/options/options.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/environment.h"
#include "base/text.h"
#include "model/options/spelling.h"

namespace gpushim {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds max_retry = std::chrono::hours(24);

Error parse_enabled(Options& options, std::string_view value) {
  const auto on = parse_switch(value);
  if (!on) return "expected on or off";
  options.enabled = *on;
  return {};
}

std::optional<double> unit_in_ms(const std::string& unit) {
  constexpr std::array<std::pair<std::string_view, double>, 4> units = {{{"ms msec millisecond milliseconds", 1},
                                                                         {"s sec secs second seconds", 1e3},
                                                                         {"m min mins minute minutes", 6e4},
                                                                         {"h hr hour hours", 36e5}}};
  for (const auto& [names, scale] : units) {
    if (std::ranges::count(split(names, " "), unit) != 0) return scale;
  }
  return std::nullopt;
}

// Not strtod, whose decimal point follows the host's locale.
std::optional<double> parse_decimal(std::string_view number) {
  if (number.empty() || number == "." || std::ranges::count(number, '.') > 1) return std::nullopt;
  double digits = 0;
  double divisor = 1;
  bool fraction = false;
  for (const char digit : number) {
    if (fraction) divisor *= 10;
    if (digit == '.') {
      fraction = true;
    } else {
      digits = digits * 10 + (digit - '0');
    }
  }
  return digits / divisor;
}

Error parse_retry(Options& options, std::string_view value) {
  if (const auto on = parse_switch(value); on && value != "1") {  // 1 is a second
    options.retry = *on ? Options().retry : milliseconds(0);
    return {};
  }
  const auto amount = parse_milliseconds(value);
  if (!amount) return "expected a time such as 500ms, 30s or 2m, or 0 for no retries";
  if (!(*amount <= static_cast<double>(max_retry.count()))) return "the longest wait is 24h";
  options.retry = std::chrono::round<milliseconds>(std::chrono::duration<double, std::milli>(*amount));
  return {};
}

struct Repair {
  std::string_view name;
  bool Options::*is_allowed;
};
constexpr std::array repairs = {Repair{"allocator", &Options::heal_allocator}, Repair{"ptx", &Options::heal_ptx},
                                Repair{"libraries", &Options::heal_libraries}};

Error parse_heal(Options& options, std::string_view value) {
  for (const Repair& repair : repairs) options.*repair.is_allowed = false;
  Error error;
  for (const auto word : split(value, ",; ")) {
    const auto all = parse_switch(word);
    for (const Repair& repair : repairs) {
      if (all || lower(word) == repair.name) options.*repair.is_allowed = all.value_or(true);
    }
    if (!all && std::ranges::count(repairs, lower(word), &Repair::name) == 0)
      error = "the repairs are allocator, ptx and libraries";
  }
  return error;
}

std::string show_heal(const Options& options) {
  std::vector<std::string_view> names;
  for (const Repair& repair : repairs) {
    if (options.*repair.is_allowed) names.push_back(repair.name);
  }
  return names.empty() ? "none" : join(names, ",");
}

// Appends to `error` if `word` is not a finding code.
std::optional<Code> parse_code(std::string_view word, Error& error) {
  std::string name = lower(trim(word));
  std::ranges::replace(name, '_', '-');
  if (const auto code = Code::find(name)) return code;
  const auto* meant =
      std::ranges::find_if(code_names, [&](const auto& code) { return is_misspelling(name, code.data()); });
  error = cat(error ? *error + ". " : "", '"', word, "\" is not a finding code; ",
              meant != code_names.end() ? cat("did you mean ", meant->data(), '?') : "`gpushim explain` lists them");
  return std::nullopt;
}

Error parse_locate(Options& options, std::string_view value) {
  const auto on = parse_switch(value);
  options.locate = on.value_or(false);
  return on ? Error() : "expected on or off";
}

Error parse_strict(Options& options, std::string_view value) {
  options.strict_errors = false;
  options.strict_codes.clear();
  Error error;
  for (const auto word : split(value, ",; ")) {
    if (const auto on = lower(word) == "error" ? true : parse_switch(word)) {
      options.strict_errors = *on;
    } else if (const auto code = parse_code(word, error)) {
      options.strict_codes.push_back(*code);
    }
  }
  return error;
}

std::string show_strict(const Options& options) {
  std::vector<std::string_view> words;
  if (options.strict_errors) words.emplace_back("on");
  for (const Code code : options.strict_codes) words.push_back(code.name());
  return words.empty() ? "off" : join(words, ",");
}

Error parse_print(Options& options, std::string_view value) {
  std::string word = lower(value);
  if (const auto on = parse_switch(word)) {
    options.print = *on ? Options().print : std::nullopt;
    return {};
  }
  if (word.ends_with('s')) word.pop_back();
  options.print = severity_named(word == "warn" ? "warning" : word);
  return options.print ? Error() : "expected note, warning, error or none";
}

Error parse_format(Options& options, std::string_view value) {
  const std::string word = lower(value);
  if (word != "text" && word != "json") return "expected text or json";
  options.json = word == "json";
  return {};
}

Error parse_ignore(Options& options, std::string_view value) {
  options.ignore.clear();
  if (parse_switch(value) == false) return {};
  Error error;
  for (const auto item : split(value, ",")) {
    const size_t colon = std::min(item.find(':'), item.size());
    const auto glob = trim(item.substr(std::min(colon + 1, item.size())));
    const auto words = split(item.substr(0, colon), "; ");
    if (words.empty()) error = cat('"', item, "\" has no finding code");
    for (const auto& word : words) {
      const auto code = parse_code(word, error);
      if (code) options.ignore.push_back({*code, std::string(&word == &words.back() ? glob : "")});
    }
  }
  return error;
}

std::string show_ignore(const Options& options) {
  std::vector<std::string> items;
  for (const auto& [code, glob] : options.ignore) items.push_back(cat(code.name(), glob.empty() ? "" : ":", glob));
  return join(items, ",");
}

Error parse_log(Options& options, std::string_view value) {
  if (const auto on = parse_switch(value)) {
    options.log.reset();
    return *on ? "expected the path of a directory" : Error();
  }
  if (value == "~" || value.starts_with("~/")) {
    options.log = cat(environment("HOME"), value.substr(1));
  } else if (value.starts_with('/')) {
    options.log = value;
  } else {
    std::vector<char> here(PATH_MAX);
    if (getcwd(here.data(), here.size()) == nullptr) return "the path is relative, and there is no working directory";
    options.log = cat(here.data(), '/', value);
  }
  return {};
}

constexpr auto table = std::to_array<OptionSpec>({
    {"", "GPUSHIM", "off: no hook and no output", parse_enabled,
     [](const Options& options) -> std::string { return options.enabled ? "on" : "off"; }},
    {"retry", "GPUSHIM_RETRY", "longest wait, in all, until CUDA works again (default 5s); 0 never retries",
     parse_retry, [](const Options& options) { return cat(options.retry.count(), "ms"); }},
    {"heal", "GPUSHIM_HEAL", "repairs that are allowed: allocator, ptx, libraries, or on for all", parse_heal,
     show_heal, true},
    {"locate", "GPUSHIM_LOCATE", "on: name the kernel and the line behind a GPU fault or a hang", parse_locate,
     [](const Options& options) -> std::string { return options.locate ? "on" : "off"; }},
    {"strict", "GPUSHIM_STRICT", "exit with status 86 at the first error, or at the first finding of these codes",
     parse_strict, show_strict, true},
    {"print", "GPUSHIM_PRINT", "lowest severity printed: note, warning (default), error or none", parse_print,
     [](const Options& options) { return std::string(options.print ? name_of(*options.print) : "none"); }},
    {"format", "GPUSHIM_FORMAT", "text (default), or json for one line per finding", parse_format,
     [](const Options& options) -> std::string { return options.json ? "json" : "text"; }},
    {"ignore", "GPUSHIM_IGNORE", "CODE or CODE:FILE-GLOB, comma-separated: lowered to notes", parse_ignore, show_ignore,
     true},
    {"log", "GPUSHIM_LOG", "directory in which each process keeps a JSON Lines file", parse_log,
     [](const Options& options) { return options.log.value_or(""); }},
});

// The option that an unknown GPUSHIM_* name was meant to be. Null if it is like none, such as GPUSHIM_ROOT.
const OptionSpec* intended_option(std::string_view name) {
  constexpr size_t prefix = std::string_view("gpushim").size();
  const std::string rest = lower(name.substr(prefix));
  const auto words = split(rest, "_");
  const std::string_view word = words.empty() ? "" : words[0];
  constexpr auto synonyms = std::to_array<std::pair<std::string_view, std::string_view>>({{"off", ""},
                                                                                          {"disable", ""},
                                                                                          {"disabled", ""},
                                                                                          {"enable", ""},
                                                                                          {"retries", "retry"},
                                                                                          {"logdir", "log"},
                                                                                          {"healing", "heal"}});
  const auto* synonym = std::ranges::find(synonyms, word, &std::pair<std::string_view, std::string_view>::first);
  const std::string_view meant = synonym != synonyms.end() ? synonym->second : word;
  for (const OptionSpec& spec : table) {
    if (spec.flag.empty() ? meant.empty() : is_misspelling(meant, spec.flag)) return &spec;
  }
  return nullptr;
}

Finding bad_option(std::string_view name, std::string_view value, std::string summary, std::string help) {
  return {
      "bad-option",     Severity::warning, std::move(summary), std::move(help), {{"variable", name}, {"value", value}},
      std::string(name)};
}

}  // namespace

std::optional<double> parse_milliseconds(std::string_view text) {
  constexpr std::string_view numeric = "0123456789.";
  if (const auto seconds = text.find_first_not_of(numeric) == text.npos ? parse_decimal(text) : std::nullopt) {
    return *seconds * 1e3;
  }
  double total = 0;
  do {
    const std::string_view number = text.substr(0, text.find_first_not_of(numeric));
    text.remove_prefix(number.size());
    std::string_view unit = text.substr(0, text.find_first_of(numeric));
    text.remove_prefix(unit.size());
    unit = trim(unit);
    if (!text.empty() && unit.ends_with(',')) unit.remove_suffix(1);
    const auto amount = parse_decimal(number);
    const auto scale = unit_in_ms(lower(unit));
    if (!amount || !scale) return std::nullopt;
    total += *amount * *scale;
  } while (!text.empty());
  return total;
}

std::optional<bool> parse_switch(std::string_view value) {
  const std::string word = lower(value);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off" || word == "none") return false;
  return std::nullopt;
}

bool Options::ignores(Code code, const std::string& file) const {
  const std::string name(file_name(file));
  return std::ranges::any_of(ignore, [&](const Ignore& rule) {
    const auto matches = [&](const std::string& text) {
      return fnmatch(rule.glob.c_str(), text.c_str(), FNM_CASEFOLD) == 0;
    };
    return rule.code == code && (rule.glob.empty() || matches(file) || matches(name));
  });
}

bool Options::strict_about(Code code) const { return std::ranges::count(strict_codes, code) != 0; }

std::span<const OptionSpec> option_table() { return table; }

const OptionSpec* option_flagged(std::string_view flag) {
  const auto* found = std::ranges::find(table, flag, &OptionSpec::flag);
  return flag.empty() || found == table.end() ? nullptr : found;
}

Error set_option(Options& options, const OptionSpec& spec, std::string_view value) {
  std::string text(unquoted(value));
  if (text.empty()) text = spec.show(Options());
  Options changed = options;
  if (Error error = spec.parse(changed, text.empty() ? "none" : text)) return error;
  options = std::move(changed);
  return {};
}

Options read_options(Bytes entries, std::vector<Finding>& problems) {
  Options options;
  while (!entries.empty()) {
    const std::string_view entry = string_at(entries, 0);
    entries.remove_prefix(std::min(entry.size() + 1, entries.size()));
    if (!entry.starts_with('G') && !entry.starts_with('g')) continue;
    const auto name = entry.substr(0, entry.find('='));
    const auto value = entry.substr(std::min(name.size() + 1, entry.size()));
    if (!lower(name).starts_with("gpushim") || trim(value).empty()) continue;
    const OptionSpec* spec = intended_option(name);
    if (spec == nullptr) continue;
    if (name != spec->variable) {
      problems.push_back(bad_option(name, value, cat(name, " is not an option, and has no effect"),
                                    cat("did you mean ", spec->variable, '?')));
    } else if (const Error error = set_option(options, *spec, value)) {
      if (spec->is_list) spec->parse(options, unquoted(value));
      const bool kept_some = spec->show(options) != spec->show({});
      const std::string outcome = kept_some ? cat("it is read as ", spec->show(options)) : "the default is used";
      problems.push_back(bad_option(name, value, cat(name, '=', value, " is not valid, so ", outcome), *error));
    }
  }
  return options;
}

}  // namespace gpushim
