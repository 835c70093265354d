// What the commands share: printing, --ignore and --json.
#pragma once

#include "commands/cli/command.h"
#include "commands/ignore.h"
#include "model/findings/status.h"

namespace gpushim::commands {

// Prints a line. Pass anything that came from outside through printable() first.
void say(std::string_view text = {});
// A finding's text, without the last newline.
std::string shown(const Finding& finding);
std::string indented(std::string_view text, size_t spaces);
std::string wrapped(std::string_view text, size_t width);

// `flags`, and then --json and --ignore.
std::vector<Flag> with_output_flags(std::vector<Flag> flags = {});
// An option's value in its canonical form. A bad one throws UsageError.
std::string checked_option(const std::string& flag, const std::string& value);

// Applies --ignore and --json to a command's findings.
class Output {
 public:
  explicit Output(const Arguments& arguments);

  [[nodiscard]] bool is_json() const { return json_; }
  [[nodiscard]] Ignored ignored() const { return Ignored(ignored_); }
  // Lowers what --ignore and GPUSHIM_IGNORE name to notes.
  [[nodiscard]] std::vector<Finding> without_ignored(std::vector<Finding> findings) const;

  // A list that is converted and printed one item at a time, to save memory.
  struct LongList {
    const char* name;
    size_t size;
    std::function<Value(size_t index)> item;
  };
  // The JSON object, with `extra` as further fields.
  static void print_json(const std::vector<Finding>& findings, const Fields& extra, const LongList& more = {});

 private:
  bool json_;
  std::string ignored_;
};

}  // namespace gpushim::commands
