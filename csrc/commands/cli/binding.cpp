// How Lua and Julia call the commands, which the core does not contain:
//
//   --binding load deep|plain SECONDS LIBRARY...                  as `gpushim load`, in the order given
//   --binding explain EXECUTABLE MESSAGE LIBRARY LOADED_FILE...   for a load that failed in the caller
//
// The answer is a record with "findings", each with its "text", or else "error". Neither language has a JSON parser,
// so it is sent as words, each ended by a null byte. A word's first letter gives its type:
//
//   n  null      t, f  true, false      iDIGITS  an integer      sTEXT  a string
//   lCOUNT  a list, whose items follow      rCOUNT  a record, whose names and values follow in turn

#include "base/usage_error.h"
#include "commands/cli/output.h"
#include "commands/ignore.h"
#include "commands/load/libraries.h"
#include "commands/load/load.h"

namespace gpushim::commands {
namespace {

std::vector<Finding> findings_for_binding(Context& context, std::span<const std::string> words) {
  if (words.size() >= 4 && words[0] == "load") {
    const double timeout = Arguments{{{"timeout", words[2]}}}.seconds("timeout", 0);
    return apply_ignore(load(context, {{words.begin() + 3, words.end()}, words[1] == "deep", timeout}).findings);
  }
  if (words.size() < 4 || words[0] != "explain") throw UsageError("--binding is for gpushim's own use");
  const auto cause =
      explain_load_error(context, {words[1], false, {words.begin() + 4, words.end()}}, words[2], words[3]);
  std::vector<Finding> causes = apply_ignore(cause ? std::vector{*cause} : std::vector<Finding>());
  std::erase_if(causes, [](const Finding& finding) { return finding.severity == Severity::note; });
  return causes;
}

std::string as_words(const Value& value) {
  if (const auto* flag = value.as<bool>()) return cat(*flag ? 't' : 'f', '\0');
  if (const auto* number = value.as<int64_t>()) return cat('i', *number, '\0');
  if (const auto* text = value.as<std::string>()) return cat('s', valid_utf8(*text).c_str(), '\0');
  if (const auto* items = value.as<Value::List>()) {
    std::string words = cat('l', items->size(), '\0');
    for (const Value& item : *items) words += as_words(item);
    return words;
  }
  if (const auto* fields = value.as<Fields>()) {
    std::string words = cat('r', fields->size(), '\0');
    for (const auto& [name, item] : *fields) words += as_words(name) + as_words(item);
    return words;
  }
  return cat('n', '\0');
}

}  // namespace

void serve_binding(Context& context, std::span<const std::string> words) {
  Fields answer;
  try {
    Value::List records;
    for (const Finding& finding : findings_for_binding(context, words)) {
      records.emplace_back(with_text(to_record(finding)));
    }
    answer = {{"findings", records}};
  } catch (const std::exception& error) {
    answer = {{"error", printable(error.what())}};
  }
  const std::string encoded = as_words(answer);
  std::fwrite(encoded.data(), 1, encoded.size(), stdout);
}

}  // namespace gpushim::commands
