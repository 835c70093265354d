#include "preload/journal/journal.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <set>
#include <utility>

#include "base/environment_copy.h"
#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/findings/identity.h"
#include "model/options/current.h"
#include "preload/explainer/client.h"
#include "preload/explainer/seccomp.h"
#include "preload/journal/family.h"
#include "preload/journal/host_output.h"
#include "preload/journal/log.h"
#include "preload/journal/output.h"
#include "preload/journal/probes.h"

namespace gpushim::journal {
namespace {

// Per code and severity, so that a flood of notes cannot crowd out an error. Further causes are only counted.
constexpr ptrdiff_t max_causes = 64;
constexpr size_t max_gaps = 64;

struct Entry {
  Code code;  // with `cause`, what the guards know it by
  std::string cause;
  Code shown_code;  // the explainer's, if that is sharper
  Severity severity;
  bool ignored;  // lowered to a note by GPUSHIM_IGNORE
  Fields record;
  int64_t count = 1;
  bool unchecked = true;
  std::string printed = {};  // the text that has been shown for this cause
  Question question = {};    // kept if it was not explained at once
  bool awaits_explanation = false;
};

struct Store {
  std::vector<Entry> entries;
  std::set<std::string> events;
  std::vector<Code> shown_by_binding;
  bool is_exiting = false;
  bool overflowed = false;
};

constinit Shared<Store> store;
// Held while a finding is explained. Threads often fail together, and the others then wait, and only count it.
constinit Shared<bool> explaining;
constinit Shared<std::vector<Finding>, AfterFork::keep> held;
constinit Shared<std::vector<std::string>, AfterFork::keep> known_gaps;
constinit std::atomic<bool> holding{false};
constinit std::atomic<bool> exit_is_watched{false};
constinit std::atomic<pid_t> exiting_strictly{0};

Entry* find_entry(Store& state, Code code, const std::string& cause) {
  const auto found = std::ranges::find_if(
      state.entries, [&](const Entry& entry) { return entry.code == code && entry.cause == cause; });
  return found == state.entries.end() ? nullptr : &*found;
}

void count_again(Entry& entry) {
  set_field(entry.record, {"count", ++entry.count});
  entry.unchecked = true;
  // What was said before, such as who held the memory, may be out of date.
  entry.awaits_explanation = static_cast<bool>(entry.question.facts);
}

// Where a code has all the causes that it may have, the entry that counts the rest. Otherwise null.
Entry* overflow_for(Store& state, const Entry& fresh) {
  const auto alike = [&](const Entry& entry) { return entry.code == fresh.code && entry.severity == fresh.severity; };
  if (std::ranges::count_if(state.entries, alike) < max_causes) return nullptr;
  return &*std::find_if(state.entries.rbegin(), state.entries.rend(), alike);
}

bool is_news(Store& state, const Entry& fresh) {
  const Entry* known = find_entry(state, fresh.code, fresh.cause);
  return known != nullptr ? fresh.severity > known->severity : overflow_for(state, fresh) == nullptr;
}

// Returns whether the entry is news.
bool keep(Entry fresh) {
  const auto state = store.lock();
  const bool is_new = is_news(*state, fresh);
  if (Entry* known = find_entry(*state, fresh.code, fresh.cause)) {
    if (is_new) {
      fresh.count = known->count;
      fresh.printed = std::move(known->printed);
      *known = std::move(fresh);
    }
    count_again(*known);
  } else if (is_new) {
    state->entries.push_back(std::move(fresh));
  } else {
    count_again(*overflow_for(*state, fresh));
    state->overflowed = true;
  }
  return is_new;
}

// What GPUSHIM_STRICT=on and check() stop at. A program that misses a failed launch goes on with wrong results.
bool is_failure(const Entry& entry) {
  return entry.severity == Severity::error || (entry.code == "launch-failed" && !entry.ignored);
}

bool is_fatal(const Entry& entry) {
  const Options& settings = options();
  // To name the general code is to stop at the sharper ones too, even at one that is ignored.
  if (entry.code != entry.shown_code && settings.strict_about(entry.code) && !settings.ignores(entry.code, ""))
    return true;
  return !entry.ignored && (settings.strict_about(entry.shown_code) || (settings.strict_errors && is_failure(entry)));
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

bool binding_has_told(Code code) {
  const auto state = store.lock();
  return state->is_exiting && std::ranges::count(state->shown_by_binding, code) != 0;
}

// What is the same in every worker that meets this cause. Numbers are left out, since pids and times differ.
std::string topic_of(const std::string& cause, const Value& record) {
  std::string words = render(record);
  std::erase_if(words, [](char letter) { return letter >= '0' && letter <= '9'; });
  return cat(words, cause, record["details"]["gpu_uuid"].text());
}

// `record` may be missing from the store, if that is full.
void print_record(Code code, const std::string& cause, const Value& record) {
  const std::string text = render(record, takes_colour(STDERR_FILENO));
  std::string earlier;
  if (const auto state = store.lock(); Entry* known = find_entry(*state, code, cause)) {
    earlier = std::exchange(known->printed, text);
  }
  // A strict exit repeats the headline of a finding that was harmless when it was printed.
  std::string topic = text == earlier ? "" : topic_of(cause, record);
  if (options().json) return print(record.json() + '\n', std::move(topic));
  const auto rank = job_rank();
  print(cat(rank ? cat("[rank ", *rank, " pid ", getpid(), "] ") : "", without_repeats(text, earlier)),
        std::move(topic));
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

Entry entry_for(Code code, const std::string& cause, Finding finding) {
  const bool ignored = options().ignores(finding.code, source_file_of(finding.details));
  if (ignored) finding.severity = Severity::note;
  if (finding.help.empty()) {
    finding.help =
        finding.severity == Severity::note
            ? "nothing, if the job works; with GPUSHIM_PRINT=note the cause is looked for"
            : cat("see `gpushim explain ", finding.code.name(), "`, and run `gpushim doctor` where the job runs");
  }
  // The job is not healthy, and the program may have set its rank since CUDA started.
  if (finding.severity != Severity::note) sys::refresh_environment();
  return {code, cause, finding.code, finding.severity, ignored, to_record(finding)};
}

// An error is explained even if it is ignored, since it may turn out to be a hardware-fault.
bool is_explained_at_once(const Finding& plain, const Entry& entry) {
  if (is_fatal(entry)) return true;
  const bool matters =
      plain.severity == Severity::error || entry.severity != Severity::note || is_printed(entry.severity);
  return matters && is_news(*store.lock(), entry);
}

enum class Printing { now, later };

// Returns whether it is fatal.
bool publish(Code code, Finding finding, Facts facts, Printing printing) {
  const std::string cause = finding.cause;
  Entry entry = entry_for(code, cause, finding);
  auto turn = facts ? explaining.lock() : Shared<bool>::Locked();
  if (facts) {
    const Question question = explainer::question_about(finding, std::move(facts));
    finding.details.push_back({"explained", false});
    if (is_explained_at_once(finding, entry)) finding = explainer::explained(std::move(finding), question);
    const bool is_plain = !field(finding.details, "explained").is_null();
    const Fields at_failure = std::exchange(entry, entry_for(code, cause, std::move(finding))).record;
    // `gpushim report` tells by the time which rank failed first, so the wait for the explainer must not count.
    for (const char* name : {"time", "microsecond"}) set_field(entry.record, {name, field(at_failure, name)});
    if (is_plain) entry.question = question;
    entry.awaits_explanation = is_plain;
  }
  const bool fatal = is_fatal(entry);
  const bool is_new = keep(entry);
  turn.reset();

  contained([] { deliver_held(); });
  if (!is_new && !fatal) return false;
  contained([&] { log_record(entry.record); });
  const bool is_wanted = fatal ? options().print.has_value() : printing == Printing::now && is_printed(entry.severity);
  contained([&] {
    if (is_wanted && !binding_has_told(entry.shown_code)) print_record(code, cause, entry.record);
  });
  return fatal;
}

// Explains the stored findings that await it, from `least` up, and returns those for which that worked.
std::vector<Entry> explain_stored(Severity least) {
  std::vector<Entry> awaiting;
  std::vector<Question> questions;
  for (const auto state = store.lock(); const Entry& entry : state->entries) {
    if (!entry.awaits_explanation || entry.severity < least) continue;
    awaiting.push_back(entry);
    questions.push_back(entry.question);
  }
  if (awaiting.empty()) return {};
  const explainer::Answers answers = explainer::ask(std::move(questions));

  std::vector<Entry> explained;
  const auto state = store.lock();
  for (size_t i = 0; i < awaiting.size(); ++i) {
    Entry* known = find_entry(*state, awaiting[i].code, awaiting[i].cause);
    if (known == nullptr || known->severity != awaiting[i].severity) continue;  // a worse one has replaced it
    if (answers.failure) {
      Fields details = *field(known->record, "details").as<Fields>();
      explainer::note_failure(details, *answers.failure);
      set_field(known->record, {"details", std::move(details)});
      continue;
    }
    const Fields whole = to_record(answers.findings[i].at(0));
    for (const char* name : {"code", "summary", "help", "details"})
      set_field(known->record, {name, field(whole, name)});
    known->awaits_explanation = false;
    explained.push_back(*known);
  }
  return explained;
}

void accept_risk_of_explaining() {
  std::fflush(stdout);  // a seccomp filter may yet kill the process
  explainer::accept_seccomp_risk();
}

void raise_probes() {
  bool fatal = false;
  for (auto& [finding, facts] : take_probes()) {
    accept_risk_of_explaining();
    const Code code = finding.code;
    fatal |= publish(code, std::move(finding), std::move(facts), Printing::now);
  }
  if (fatal) exit_strictly();
}

void explain_failed_job() {
  accept_risk_of_explaining();
  for (const Entry& entry : explain_stored(Severity::error)) {
    log_record(entry.record);
    if (!entry.printed.empty()) print_record(entry.code, entry.cause, entry.record);
  }
}

}  // namespace

bool is_unfinished() {
  return exit_is_watched || has_posts() || log_is_behind() || stderr_is_behind() || exiting_strictly != 0 ||
         explainer::was_held_back();
}

void watch_exit() { exit_is_watched = true; }

void begin_exit(bool failed) {
  store.lock()->is_exiting = true;
  if (failed) raise_probes();
}

void finish(int status) {
  if (exiting_strictly == getpid()) exit_strictly();
  finish_writing();
  if (status != 0 && explainer::was_held_back()) explain_failed_job();
}

void exit_strictly() {
  exiting_strictly = getpid();
  finish_writing();
  flush_host_output();
  // Not _exit, in which ThreadSanitizer would put a status of its own.
  for (;;) syscall(SYS_exit_group, strict_exit_status);
}

void record(Finding finding, Facts facts) {
  const Code code = finding.code;
  if (publish(code, std::move(finding), std::move(facts), Printing::now)) exit_strictly();
}

void record_every_time(Finding finding) {
  if (has(finding.code, finding.cause)) log_record(to_record(finding));
  record(std::move(finding));
}

bool record_last_words(Finding finding, Facts facts) {
  return publish("context-dead", std::move(finding), std::move(facts), Printing::now);
}

void record_unprinted(Finding finding, Facts facts) {
  const Code code = finding.code;
  if (publish(code, std::move(finding), std::move(facts), Printing::later)) exit_strictly();
}

void print_stored(Code code, const std::string& cause) {
  auto state = store.lock();
  const Entry* known = find_entry(*state, code, cause);
  if (known == nullptr || !known->printed.empty() || !is_printed(known->severity)) return;
  const Value record = known->record;
  state.reset();
  print_record(code, cause, record);
}

std::vector<std::string> note_shown(Code code) {
  const auto state = store.lock();
  if (std::ranges::count(state->shown_by_binding, code) == 0) state->shown_by_binding.push_back(code);
  std::vector<std::string> printed;
  for (const Entry& entry : state->entries) {
    if (field(entry.record, "code").text() != code.name()) continue;
    const uint64_t key = key_on_stderr(topic_of(entry.cause, entry.record));
    // What one worker shows with its exception, the others need not.
    if (is_forked_child() ? !claim(key) : is_claimed(key)) printed.emplace_back(trim(render(entry.record)));
  }
  return printed;
}

bool repeat(Code code, const std::string& cause, Severity severity) {
  print_backlog();
  const auto state = store.lock();
  Entry* known = find_entry(*state, code, cause);
  // The options may have changed since it was stored. One that is fatal now, or no longer ignored, goes through
  // record().
  if (known == nullptr || is_fatal(*known)) return false;
  const bool ignored =
      known->ignored && options().ignores(known->shown_code, source_file_of(field(known->record, "details")));
  if (known->severity < severity && !ignored) return false;
  count_again(*known);
  return true;
}

bool has_told_of_failure() { return std::ranges::count(store.lock()->entries, Severity::error, &Entry::severity) != 0; }

bool has(Code code, const std::string& cause) { return find_entry(*store.lock(), code, cause) != nullptr; }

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

void note_unwatched(const std::string& gap, const char* help) {
  add_gap(gap);
  const bool is_relied_on = options().is_strict();
  record({"unwatched",
          is_relied_on ? Severity::warning : Severity::note,
          is_relied_on ? "GPUSHIM_STRICT may miss a fault: " + gap : gap,
          help,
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
  contained([] { explain_stored(Severity::note); });
  std::vector<Fields> records;
  const auto state = store.lock();
  for (const Entry& entry : state->entries) records.push_back(entry.record);
  return records;
}

std::vector<Fields> take_errors() {
  std::vector<Fields> records;
  const auto state = store.lock();
  for (Entry& entry : state->entries) {
    if (std::exchange(entry.unchecked, false) && is_failure(entry)) records.push_back(entry.record);
  }
  return records;
}

}  // namespace gpushim::journal
