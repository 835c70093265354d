#include "preload/core/configure.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/environment.h"
#include "base/environment_copy.h"
#include "base/installation.h"
#include "base/preload_list.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/options/current.h"
#include "preload/core/strict_gaps.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/loader/core_object.h"

namespace gpushim::core {
namespace {

constinit std::atomic<bool> passing_on{false};  // the `children` setting: whether child processes get the core
constinit std::atomic<std::string*> pinned_log{nullptr};  // kept reachable for leak checkers
constinit std::atomic<bool> log_was_pinned{false};        // and no binding has been told yet

Error unknown_option(std::string_view name) {
  std::vector<std::string_view> names;
  for (const OptionSpec& spec : option_table()) {
    if (!spec.flag.empty()) names.push_back(spec.flag);
  }
  return cat('"', name, "\" is not an option; they are ", join(names), " and children");
}

Error apply(const char* const* settings, Options& changed, std::optional<bool>& children) {
  for (; settings != nullptr && settings[0] != nullptr; settings += 2) {
    const std::string name = lower(trim(settings[0]));
    if (settings[1] == nullptr) return cat(name, " has no value");
    Error error;
    if (name == "children") {
      children = trim(settings[1]).empty() ? false : parse_switch(trim(settings[1]));
      if (!children) error = "expected on or off";
    } else if (const OptionSpec* spec = option_flagged(name)) {
      error = set_option(changed, *spec, settings[1]);
    } else {
      return unknown_option(name);
    }
    if (error) return cat(name, '=', settings[1], " is not valid: ", *error);
  }
  return {};
}

Fields export_options() {
  Fields variables;
  for (const OptionSpec& spec : option_table()) {
    const std::string value = spec.show(options());
    if (value != spec.show({}) || !environment(spec.variable).empty()) variables.push_back({spec.variable, value});
  }
  return variables;
}

Fields answer_with(Fields variables, bool names_command) {
  if (log_was_pinned.exchange(false) && options().log) set_field(variables, {"GPUSHIM_LOG", *options().log});
  return {{"environment", std::move(variables)},
          {"enabled", options().enabled},
          {"locate", options().locate},
          {"options", shown_options()},
          {"command", names_command ? unless_empty(sys::find_command(loader::core_path())) : Value()}};
}

// It changes no option, so it leaves the environment and the guards alone.
Fields take_shown(const char* const* settings) {
  const auto code = settings[1] != nullptr && settings[2] == nullptr ? Code::find(settings[1]) : std::nullopt;
  if (!code) return {{"error", "shown takes one finding's code, and no other setting"}};
  Fields answer = answer_with({}, false);
  answer.push_back({"printed", journal::note_shown(*code)});
  return answer;
}

}  // namespace

Fields shown_options() {
  Fields settings;
  for (const OptionSpec& spec : option_table()) {
    if (!spec.flag.empty()) settings.push_back({std::string(spec.flag), spec.show(options())});
  }
  return settings;
}

void pin_log_directory() {
  if (!options().log || unquoted(environment("GPUSHIM_LOG")).starts_with('/')) return;
  char** entry = sys::find_entry("GPUSHIM_LOG=");
  if (entry == nullptr) return;
  pinned_log = new std::string("GPUSHIM_LOG=" + *options().log);
  *entry = pinned_log.load()->data();
  log_was_pinned = true;
}

Fields configure(const char* const* settings) {
  const bool changes_nothing = settings == nullptr || settings[0] == nullptr;
  if (changes_nothing && !passing_on) return answer_with({}, settings != nullptr);
  if (!changes_nothing && std::string_view(settings[0]) == "shown") return take_shown(settings);
  sys::refresh_environment();
  std::optional<bool> children;
  std::string core = loader::core_path();
  const Error error = change_options([&](Options& changed) {
    const Error bad = apply(settings, changed, children);
    return !bad && children == true ? sys::make_preloadable(core) : bad;
  });
  if (error) return {{"error", *error}};

  const bool was_passing_on = passing_on.exchange(children.value_or(passing_on));
  Fields variables = passing_on ? export_options() : Fields();
  const std::string_view preloads = environment("LD_PRELOAD");
  if (children == true) variables.push_back({"LD_PRELOAD", sys::with_core(preloads, core)});
  if (was_passing_on && !passing_on) variables.push_back({"LD_PRELOAD", sys::without_core(preloads, core)});
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.text().c_str(), 1);
  for (const auto guard : guards::all) {
    if (options().enabled) contained([&] { guard().configured(); });
  }
  for (Finding& gap : strict_gaps(options())) {
    if (options().enabled) journal::record(std::move(gap));
  }
  return answer_with(std::move(variables), settings != nullptr);
}

bool children_are_watched() {
  const std::string_view preloads = environment("LD_PRELOAD");
  return options().enabled && sys::with_core(preloads, loader::core_path()) == preloads;
}

}  // namespace gpushim::core
