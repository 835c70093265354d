// Runs something that may crash or hang in a child process, and collects its findings whatever becomes of it.
#pragma once

#include "commands/context.h"
#include "model/findings/finding.h"

namespace gpushim::commands {

// The child may write JSON records here, one a line. Anything that it prints is its own affair.
inline constexpr int answer_descriptor = 3;

struct ChildOptions {
  double timeout = 0;  // in seconds
  // With the core preloaded. Of the user's options only GPUSHIM and GPUSHIM_HEAL reach it.
  bool watched = false;
  Variables variables = {};
};

struct Outcome {
  std::optional<int> status;  // negative for a signal, and nothing after a time-out
  std::string out;            // the end of each stream, without the core's records
  std::string err;
  std::vector<Finding> findings;
  Value allocator_crash = {};  // the core's record of it, if the child died in an allocator
  std::string raw_answers;     // for a child that answers in bytes
  Fields answers;              // merged, the later over the earlier

  // "exited with status 3"
  [[nodiscard]] std::string ending() const;
  // It was killed from outside, or ran out of memory. That says nothing of what the child was doing.
  [[nodiscard]] bool was_stopped() const;
  [[nodiscard]] std::string last_words() const;
  [[nodiscard]] const Finding* finding(Code code) const;
};

// `command[0]` is a path. If it cannot be run, this throws std::system_error. The child does not outlive the call.
Outcome run_child(Context& context, const Paths& command, const ChildOptions& options);

// From the child's side.
void answer(const Fields& fields);

// Checks a time-out that a user gave.
inline constexpr double max_timeout = 86400;
double checked_timeout(double seconds);
// "30" or "0.5"
std::string seconds_text(double seconds);

// Its path, by PATH, or empty.
std::string find_program(std::string_view name);

}  // namespace gpushim::commands
