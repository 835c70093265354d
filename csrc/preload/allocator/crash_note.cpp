#include "preload/allocator/crash_note.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "base/text.h"
#include "model/options/current.h"
#include "preload/allocator/crash_evidence.h"
#include "preload/journal/output.h"

namespace gpushim::guards {
namespace {

struct Watch {
  std::pair<uintptr_t, uintptr_t> heaps;  // the starts of their objects
  uintptr_t suspect;                      // the start of the library; 0 once the user has been warned
  CrashEvidence evidence;
  std::string text;
};

// Only the load hook changes these, and the handler reads them.
constinit std::array<std::atomic<const Watch*>, 64> watches{};
constinit std::atomic<int> watch_readers{0};

constinit std::atomic<pid_t> examining{0};  // a lock for the two below; a forked child ignores its parent's pid
constinit CallStack crashed_calls;          // static, since the handler's stack may be small
constinit bool spoken = false;

// A split that was warned of comes before one that is only suspected.
const Watch* find_cause(const Crash& crash) {
  if (catches_own_faults()) crashed_calls.read();
  const Watch* cause = nullptr;
  for (const Watch* watch : watches) {
    if (watch == nullptr || !watch->evidence.may_explain(crash)) continue;
    if ((cause == nullptr || (cause->suspect != 0 && watch->suspect == 0)) &&
        watch->evidence.explains(crash, crashed_calls)) {
      cause = watch;
    }
  }
  return cause;
}

// Threads often crash together, and one that did not wait would end the process before another had printed. The wait
// is bounded, since the other thread may be stuck.
bool wait_for_turn() {
  constexpr int milliseconds = 200;
  for (int waited = 0; waited < milliseconds; ++waited) {
    if (examining.exchange(getpid()) != getpid()) return true;
    usleep(1000);
  }
  return false;
}

void examine(const Crash& crash) {
  ++watch_readers;
  const auto may_explain = [&](const Watch* watch) { return watch != nullptr && watch->evidence.may_explain(crash); };
  if (std::ranges::any_of(watches, may_explain) && wait_for_turn()) {
    if (const Watch* cause = spoken ? nullptr : find_cause(crash)) {
      spoken = true;
      journal::print_last_words(cause->text);
    }
    examining = 0;
  }
  --watch_readers;
}

std::string text_for(const Split& split, const Finding& finding) {
  const std::string summary = "this crash is likely due to allocator-mismatch: " + finding.summary;
  const std::string file = split.library->path();
  if (options().json) {
    const Fields record = {
        {"schema", schema}, {"event", "crash"}, {"summary", summary}, {"file", file}, {"help", remedy(split)}};
    return Value(record).json() + '\n';
  }
  std::string line = cat("gpushim: ", printable(summary), '\n');
  if (split.certain) return line;  // the warning has said the rest
  return cat(line, "  file:    ", printable(file), "\n  why:     ", printable(finding.detail("why")),
             "\n  help:    ", printable(remedy(split)), '\n');
}

}  // namespace

void note_crashes(const Split& split, const Finding& finding, const loader::Objects& process) {
  if (!options().print || options().ignores(finding.code, split.library->path())) return;
  const std::pair heaps(split.foreign->elf.start(), split.usual->elf.start());
  const auto covers_it = [&](const Watch* watch) {
    return watch != nullptr && watch->heaps == heaps && watch->suspect == 0;
  };
  auto* const room = std::ranges::find(watches, nullptr, [](const Watch* watch) { return watch; });
  if (room == watches.end() || std::ranges::any_of(watches, covers_it)) return;
  const uintptr_t suspect = split.certain ? 0 : split.library->elf.start();
  *room = new Watch{heaps, suspect, CrashEvidence(split, process), text_for(split, finding)};
  catch_crashes(process, examine);
}

void forget_crashes_in(const loader::Object& object) {
  const uintptr_t start = object.elf.start();
  for (std::atomic<const Watch*>& place : watches) {
    const Watch* watch = place;
    if (watch == nullptr || (watch->heaps.first != start && watch->heaps.second != start && watch->suspect != start)) {
      continue;
    }
    place = nullptr;
    if (watch_readers == 0) delete watch;
  }
}

}  // namespace gpushim::guards
