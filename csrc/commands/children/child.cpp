#include "commands/children/child.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstring>
#include <memory>

#include "base/environment.h"
#include "base/environment_copy.h"
#include "base/files.h"
#include "base/json.h"
#include "base/preload_list.h"
#include "base/usage_error.h"
#include "commands/children/keeper.h"
#include "model/options/options.h"

namespace gpushim::commands {
namespace {

constexpr size_t max_output = 1 << 20;

Paths child_environment(Context& context, const ChildOptions& options) {
  Variables variables;
  const std::string own = sys::copy_environment().value_or("");
  for (size_t at = 0; at < own.size(); at = own.find('\0', at) + 1) {
    const std::string_view entry = string_at(own, at);
    if (const size_t equals = entry.find('='); equals != entry.npos) {
      variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
  }
  for (const OptionSpec& spec : option_table()) {
    if (!spec.flag.empty() && spec.flag != "heal") variables.erase(spec.variable);
  }
  for (const auto& [name, value] : options.variables) variables[name] = value;
  // A site's preload may be of another release, whose findings this one could not read.
  std::string& preloads = variables["LD_PRELOAD"];
  preloads = sys::without_core(preloads, "libgpushim.so");
  if (options.watched) {
    preloads = sys::with_core(preloads, context.preloadable_core());
    variables.insert({{"GPUSHIM_PRINT", "note"}, {"GPUSHIM_FORMAT", "json"}});
  }
  Paths entries;
  for (const auto& [name, value] : variables) entries.push_back(cat(name, '=', value));
  return entries;
}

// The last words are the ones that explain an end.
Bytes tail_of(Bytes text) { return text.substr(text.size() - std::min(text.size(), max_output)); }

void read_stdout(Bytes text, Outcome& outcome) { outcome.out = std::string(tail_of(cat(outcome.out, text))); }

void read_stderr(Bytes text, Outcome& outcome) {
  constexpr Bytes opening = R"({"schema": )";
  for (size_t start = 0; (start = text.find(opening)) != Bytes::npos;) {
    const size_t end = std::min(text.find('\n', start), text.size() - 1) + 1;
    const Value record = parse_json(text.substr(start, end - start)).value_or(Value());
    if (auto finding = from_record(record)) outcome.findings.push_back(std::move(*finding));
    if (record["event"].text() == "crash") outcome.allocator_crash = record;
    outcome.err += text.substr(0, record.is_null() ? end : start);
    text.remove_prefix(end);
  }
  outcome.err = std::string(tail_of(cat(outcome.err, text)));
  std::erase_if(outcome.findings, [](const Finding& finding) { return finding.code == "retry-waiting"; });
}

void read_answers(Bytes text, Outcome& outcome) {
  outcome.raw_answers = std::string(tail_of(cat(outcome.raw_answers, text)));
  for (const std::string_view line : split(text, "\n")) {
    const auto record = parse_json(line);
    if (!record || record->as<Fields>() == nullptr) continue;
    for (const Field& each : *record->as<Fields>()) set_field(outcome.answers, each);
  }
}

// One of the child's outputs. A child may print without end, so what has piled up is digested, in whole lines.
struct Stream {
  void (*digest)(Bytes text, Outcome& outcome);
  std::string pending = {};

  void take(Bytes text, Outcome& outcome) {
    pending += text;
    if (pending.size() < 2 * max_output) return;
    const size_t whole = std::max(pending.rfind('\n') + 1, max_output);
    digest(Bytes(pending).substr(0, whole), outcome);
    pending.erase(0, whole);
  }
};

}  // namespace

std::string Outcome::ending() const {
  if (!status) return "timed out";
  if (!field(answers, "out_of_memory").is_null()) return "ran out of memory";
  return *status < 0 ? cat("died of signal ", -*status, " (", strsignal(-*status), ')')
                     : cat("exited with status ", *status);
}

bool Outcome::was_stopped() const {
  return status == -SIGKILL || status == -SIGTERM || !field(answers, "out_of_memory").is_null();
}

std::string Outcome::last_words() const {
  const auto lines = split(err, "\n");
  return lines.empty() ? "" : std::string(lines.back());
}

const Finding* Outcome::finding(Code code) const {
  const auto found = std::ranges::find(findings, code, &Finding::code);
  return found != findings.end() ? &*found : nullptr;
}

Outcome run_child(Context& context, const Paths& command, const ChildOptions& options) {
  Outcome outcome;
  std::array<Stream, 3> streams = {{{read_stdout}, {read_stderr}, {read_answers}}};
  sys::Exchange exchange{.limit = std::chrono::milliseconds(std::llround(options.timeout * 1000)),
                         .heartbeat = context.heartbeat};
  for (Stream& stream : streams) exchange.outputs.emplace_back([&](Bytes text) { stream.take(text, outcome); });
  const sys::Program program = under_keeper(context.command(), {command, child_environment(context, options)});
  outcome.status = status_in(sys::run_exchange(program, exchange), command[0]);
  for (const Stream& stream : streams) stream.digest(stream.pending, outcome);
  return outcome;
}

void answer(const Fields& fields) {
  // A library may close the low descriptors, or take them over.
  static const int descriptor = fcntl(answer_descriptor, F_DUPFD_CLOEXEC, 200);
  sys::write_all(descriptor >= 0 ? descriptor : answer_descriptor, Value(fields).json() + '\n');
}

double checked_timeout(double seconds) {
  if (seconds > 0 && seconds <= max_timeout) return seconds;
  throw UsageError(cat("the time-out must be above 0 and at most ", seconds_text(max_timeout), " seconds, not ",
                       seconds_text(seconds)));
}

std::string seconds_text(double seconds) {
  std::array<char, 32> text{};
  return {text.data(), static_cast<size_t>(std::snprintf(text.data(), text.size(), "%g", seconds))};
}

std::string find_program(std::string_view name) {
  for (const std::string_view directory : split(environment("PATH"), ":")) {
    std::string path = cat(directory, '/', name);
    if (sys::is_file(path) && access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

}  // namespace gpushim::commands
