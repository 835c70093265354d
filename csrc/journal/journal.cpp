#include "journal/journal.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "base/shared.h"
#include "base/text.h"
#include "findings/identity.h"
#include "journal/output.h"
#include "options/current.h"

namespace gpushim::journal {
namespace {

// Per code and severity, so that a flood of notes cannot crowd out an error. Further causes are only counted.
constexpr ptrdiff_t max_causes = 64;
constexpr size_t max_gaps = 64;

struct Entry {
  Code code;
  std::string cause;
  Severity severity;
  bool ignored;  // lowered to a note by GPUSHIM_IGNORE
  Fields record;
  int64_t count = 1;
  bool unchecked = true;
};

struct Store {
  std::vector<Entry> entries;
  std::set<std::string> events;
  bool overflowed = false;
};

constinit Shared<Store> store;
constinit Shared<std::vector<Finding>, AfterFork::keep> held;
constinit Shared<std::vector<std::string>, AfterFork::keep> known_gaps;
constinit std::atomic<bool> holding{false};

void set_field(Fields& fields, const Field& changed) {
  const auto found = std::ranges::find(fields, changed.name, &Field::name);
  if (found == fields.end()) {
    fields.push_back(changed);
  } else {
    found->value = changed.value;
  }
}

Entry* find_entry(Store& state, Code code, const std::string& cause) {
  const auto found = std::ranges::find_if(
      state.entries, [&](const Entry& entry) { return entry.code == code && entry.cause == cause; });
  return found == state.entries.end() ? nullptr : &*found;
}

void count_again(Entry& entry) {
  set_field(entry.record, {"count", ++entry.count});
  entry.unchecked = true;
}

// Returns whether the entry is news.
bool keep(Entry fresh) {
  const auto state = store.lock();
  if (Entry* known = find_entry(*state, fresh.code, fresh.cause)) {
    const bool worse = fresh.severity > known->severity;
    if (worse) {
      fresh.count = known->count;
      *known = std::move(fresh);
    }
    count_again(*known);
    return worse;
  }
  const auto alike = [&](const Entry& entry) { return entry.code == fresh.code && entry.severity == fresh.severity; };
  if (std::ranges::count_if(state->entries, alike) >= max_causes) {
    count_again(*std::find_if(state->entries.rbegin(), state->entries.rend(), alike));
    state->overflowed = true;
    return false;
  }
  state->entries.push_back(std::move(fresh));
  return true;
}

bool is_fatal(const Entry& entry) {
  const Options& settings = options();
  return !entry.ignored &&
         (settings.strict_about(entry.code) || (settings.strict_errors && entry.severity == Severity::error));
}

void print_record(const Value& record) {
  if (options().json) return print(record.json() + '\n');
  const auto rank = job_rank();
  print(cat(rank ? cat("[rank ", *rank, " pid ", getpid(), "] ") : "", render(record, stderr_takes_colour())));
}

void log_record(const Value& entry) {
  const std::string& directory = options().log;
  const Error error = directory.empty() ? Error() : append_to_log(directory, entry.json());
  // Once, or the finding below would fail to be logged in its turn, without end.
  if (!error || !store.lock()->events.insert("unwritable " + directory).second) return;
  record({"bad-option",
          Severity::warning,
          cat("the log in ", directory, " cannot be written: ", *error),
          "set GPUSHIM_LOG to a directory that this user can write, with free space",
          {{"variable", "GPUSHIM_LOG"}, {"value", directory}},
          directory});
}

}  // namespace

void record(Finding finding) {
  const Options& settings = options();
  const bool ignored = settings.ignores(finding.code, field(finding.details, "file").text());
  if (ignored) finding.severity = Severity::note;
  const Fields fields = to_record(finding);
  Entry entry{finding.code, std::move(finding.cause), finding.severity, ignored, fields};
  const bool fatal = is_fatal(entry);
  if (!keep(std::move(entry)) && !fatal) return;
  wake();
  // The log comes first, since a full pipe can block the print for ever.
  log_record(fields);
  if (settings.print && (fatal || finding.severity >= *settings.print)) print_record(fields);
  if (fatal) _exit(strict_exit_status);
}

bool repeat(Code code, const std::string& cause, Severity severity) {
  const auto state = store.lock();
  Entry* known = find_entry(*state, code, cause);
  // One that has become fatal since it was stored must go through record().
  if (known == nullptr || (known->severity < severity && !known->ignored) || is_fatal(*known)) return false;
  count_again(*known);
  return true;
}

bool has(Code code, const std::string& cause) { return find_entry(*store.lock(), code, cause) != nullptr; }

void amend(Code code, const std::string& cause, const Fields& details) {
  const auto state = store.lock();
  Entry* known = find_entry(*state, code, cause);
  if (known == nullptr) return;
  Fields merged = *field(known->record, "details").as<Fields>();
  for (const Field& detail : details) set_field(merged, detail);
  set_field(known->record, {"details", std::move(merged)});
}

void hold(std::vector<Finding> findings) {
  if (findings.empty()) return;
  *held.lock() = std::move(findings);
  holding = true;
}

void wake() {
  if (!holding.exchange(false)) return;
  std::vector<Finding> findings = std::exchange(*held.lock(), {});
  for (Finding& finding : findings) record(std::move(finding));
}

void log_event(std::string_view event, const Fields& details) {
  const std::string& directory = options().log;
  if (directory.empty() || !store.lock()->events.insert(cat(directory, event, Value(details).json())).second) return;
  Fields entry = {{"schema", schema}, {"event", event}};
  add_identity(entry);
  entry.push_back({"details", details});
  log_record(entry);
}

void add_gap(const std::string& gap) {
  const auto list = known_gaps.lock();
  if (list->size() < max_gaps && std::ranges::count(*list, gap) == 0) list->push_back(gap);
}

std::vector<std::string> gaps() {
  std::vector<std::string> list = *known_gaps.lock();
  if (store.lock()->overflowed) list.push_back(cat("causes beyond ", max_causes, " of one code are only counted"));
  if (!stderr_is_safe()) list.emplace_back("stderr is closed or reused, so findings are not printed");
  return list;
}

std::vector<Fields> findings() {
  std::vector<Fields> records;
  const auto state = store.lock();
  for (const Entry& entry : state->entries) records.push_back(entry.record);
  return records;
}

std::vector<Fields> take_errors() {
  std::vector<Fields> records;
  const auto state = store.lock();
  for (Entry& entry : state->entries) {
    if (std::exchange(entry.unchecked, false) && entry.severity == Severity::error) records.push_back(entry.record);
  }
  return records;
}

}  // namespace gpushim::journal
