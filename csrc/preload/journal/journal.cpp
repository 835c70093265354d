#include "preload/journal/journal.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "base/environment_copy.h"
#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/findings/identity.h"
#include "model/options/current.h"
#include "packages/owners.h"
#include "preload/journal/host_output.h"
#include "preload/journal/log.h"
#include "preload/journal/output.h"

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
  std::string printed = {};  // the text that has been shown for this cause
  std::string file = {};     // whose package `describe` still awaits
  Describe describe = {};

  [[nodiscard]] bool awaits_package() const { return describe != nullptr; }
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
constinit std::atomic<pid_t> exiting_strictly{0};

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
      fresh.printed = std::move(known->printed);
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

// The headline, and those other lines of `text` that are not in `earlier`.
std::string without_repeats(std::string_view text, std::string_view earlier) {
  std::string fresh;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n') + 1);
    if (fresh.empty() || earlier.find(line) == std::string_view::npos) fresh += line;
    text.remove_prefix(line.size());
  }
  return fresh;
}

// `record` may be missing from the store, if that is full.
void print_record(Code code, const std::string& cause, const Value& record) {
  const std::string text = render(record, takes_colour(STDERR_FILENO));
  std::string earlier;
  if (const auto state = store.lock(); Entry* known = find_entry(*state, code, cause)) {
    earlier = std::exchange(known->printed, text);
  }
  if (options().json) return print(record.json() + '\n');
  const auto rank = job_rank();
  print(cat(rank ? cat("[rank ", *rank, " pid ", getpid(), "] ") : "", without_repeats(text, earlier)));
}

bool is_printed(Severity severity) { return options().print && severity >= *options().print; }

void report_log_failure(const std::optional<LogFailure>& failure) {
  // Once, or the finding below would fail to be logged in its turn, without end.
  if (!failure || !store.lock()->events.insert("unwritable " + failure->directory).second) return;
  record({"bad-option",
          Severity::warning,
          cat("the log in ", failure->directory, " cannot be written: ", failure->reason),
          "set GPUSHIM_LOG to a directory that this user can write, with free space",
          {{"variable", "GPUSHIM_LOG"}, {"value", failure->directory}},
          failure->directory});
}

void log_record(const Value& entry) {
  if (options().log) report_log_failure(append_to_log(*options().log, entry.json()));
}

void finish_writing() {
  if (log_is_behind()) contained([] { report_log_failure(finish_log()); });
  contained([] { finish_printing(); });
}

Entry entry_for(Finding finding) {
  const bool ignored = options().ignores(finding.code, finding.detail("file"));
  if (ignored) finding.severity = Severity::note;
  // The job is not healthy, and the program may have set its rank since CUDA started.
  if (finding.severity != Severity::note) sys::refresh_environment();
  return {finding.code, finding.cause, finding.severity, ignored, to_record(finding)};
}

enum class Printing { now, later, never };

// Returns whether it is fatal.
bool publish(const Entry& entry, Printing printing) {
  const bool fatal = is_fatal(entry);
  const bool is_news = keep(entry);
  contained([] { deliver_held(); });
  if (!is_news && !fatal) return false;
  contained([&] { log_record(entry.record); });
  const bool is_wanted = fatal ? options().print.has_value() : printing == Printing::now && is_printed(entry.severity);
  if (is_wanted && printing != Printing::never) contained([&] { print_record(entry.code, entry.cause, entry.record); });
  return fatal;
}

void deliver(const Entry& entry, Printing printing) {
  if (publish(entry, printing)) exit_strictly();
}

void name_awaited_packages() {
  std::vector<Entry> awaiting;
  if (const auto state = store.lock()) {
    std::ranges::copy_if(state->entries, std::back_inserter(awaiting), &Entry::awaits_package);
  }
  sys::Owners owners;
  for (const Entry& entry : awaiting) {
    const Fields whole = to_record(entry.describe(owners.of(entry.file)));
    const auto state = store.lock();
    Entry* known = find_entry(*state, entry.code, entry.cause);
    if (known == nullptr || !known->awaits_package()) continue;
    for (const char* name : {"help", "details"}) set_field(known->record, {name, field(whole, name)});
    known->describe = nullptr;
  }
}

}  // namespace

bool is_unfinished() { return log_is_behind() || stderr_is_behind() || exiting_strictly != 0; }

void finish() {
  if (exiting_strictly == getpid()) exit_strictly();
  finish_writing();
}

void prepare_strict_exit(bool handlers_follow) {
  exiting_strictly = getpid();
  finish_writing();
  flush_host_output(handlers_follow);
}

void exit_strictly() {
  prepare_strict_exit(false);
  // Not _exit, in which ThreadSanitizer would put a status of its own.
  for (;;) syscall(SYS_exit_group, strict_exit_status);
}

void record(Finding finding) { deliver(entry_for(std::move(finding)), Printing::now); }

void record_with_package(const std::string& file, const Describe& describe) {
  Entry entry = entry_for(describe(std::nullopt));
  if (entry.severity != Severity::note || is_printed(Severity::note) || is_fatal(entry)) {
    return record(describe(sys::owning_package(file)));
  }
  entry.file = file;
  entry.describe = describe;
  deliver(entry, Printing::now);
}

bool record_last_words(Finding exact, std::optional<Finding> general) {
  const Entry entry = entry_for(std::move(exact));
  const bool fatal = publish(entry, Printing::now);
  return (general && publish(entry_for(std::move(*general)), entry.ignored ? Printing::later : Printing::never)) ||
         fatal;
}

void record_unprinted(Finding finding) { deliver(entry_for(std::move(finding)), Printing::later); }

void print_stored(Code code, const std::string& cause) {
  auto state = store.lock();
  const Entry* known = find_entry(*state, code, cause);
  if (known == nullptr || !known->printed.empty() || !is_printed(known->severity)) return;
  const Value record = known->record;
  state.reset();
  print_record(code, cause, record);
}

bool repeat(Code code, const std::string& cause, Severity severity) {
  const auto state = store.lock();
  Entry* known = find_entry(*state, code, cause);
  // The options may have changed since it was stored. One that is fatal now, or no longer ignored, goes through
  // record().
  if (known == nullptr || is_fatal(*known)) return false;
  const bool ignored = known->ignored && options().ignores(code, field(known->record, "details")["file"].text());
  if (known->severity < severity && !ignored) return false;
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

void deliver_held() {
  print_backlog();
  if (!holding.exchange(false)) return;
  std::vector<Finding> findings = std::exchange(*held.lock(), {});
  for (Finding& finding : findings) record(std::move(finding));
}

void log_event(std::string_view event, const Fields& details) {
  const std::string directory = options().log.value_or("");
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

void note_unwatched(const std::string& gap) {
  add_gap(gap);
  const bool is_relied_on = options().is_strict();
  record({"unwatched",
          is_relied_on ? Severity::warning : Severity::note,
          is_relied_on ? "GPUSHIM_STRICT may miss a fault: " + gap : gap,
          "a newer gpushim may close this gap",
          {},
          gap});
}

std::vector<std::string> gaps() {
  std::vector<std::string> list = *known_gaps.lock();
  if (store.lock()->overflowed) list.push_back(cat("causes beyond ", max_causes, " of one code are only counted"));
  if (!stderr_is_safe()) list.emplace_back("stderr is closed or reused, so findings are not printed");
  return list;
}

std::vector<Fields> findings() {
  name_awaited_packages();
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
