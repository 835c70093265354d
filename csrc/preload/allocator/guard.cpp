// Checks each load for a second allocator before its constructors run, which is where the crash usually comes.
//
// In this folder a "heap" is the loaded object that implements an allocator. A "split" is a library that uses one heap,
// the "foreign" one, while the code that it exchanges blocks with uses another, the "usual" one.

#include <algorithm>

#include "base/shared.h"
#include "base/text.h"
#include "model/options/current.h"
#include "preload/allocator/crash_note.h"
#include "preload/allocator/heal.h"
#include "preload/allocator/lookups.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/loader/address_map.h"
#include "preload/loader/core_object.h"

namespace gpushim::guards {
namespace {

struct State {
  std::string_view name;
  uintptr_t address = 0;  // of the process's malloc
  // The start of each library left on a foreign heap, and of that heap's allocator.
  std::map<uintptr_t, uintptr_t> unhealed;
};

constinit Shared<State, AfterFork::keep> state;

// Healing is refused if an earlier library was left on the same foreign heap: the two may exchange blocks.
Error older_user(const loader::Objects& process, const std::vector<Split>& splits) {
  const auto unhealed = state.lock()->unhealed;
  for (const auto& [library_start, heap_start] : unhealed) {
    const loader::Object* library = process.at(library_start);
    const loader::Object* heap = process.at(heap_start);
    if (library != nullptr && std::ranges::count(splits, heap, &Split::foreign) != 0) {
      return cat(file_name(library->path()), " already uses ", heap_label(*heap));
    }
  }
  return {};
}

Error try_healing(const loader::Load& load, const std::vector<Split>& splits, Heaps& heaps) {
  if (Error hazard = healing_hazard(load, splits, heaps)) return hazard;
  if (Error hazard = older_user(load.process, splits)) return hazard;
  if (!heal(load, heaps)) return "its pages cannot be written";
  for (const Split& split : splits) {
    if (split.certain) redirect_heap(*split.foreign, heaps);
  }
  return {};
}

void report_split(Split split, const loader::Load& load, const Error& obstacle) {
  split.healing_refused = obstacle.has_value();
  Finding finding = describe_split(split, load);
  if (split.certain) {
    state.lock()->unhealed[split.library->elf.start()] = split.foreign->elf.start();
    if (obstacle) finding.details.push_back({"healing", "not done: " + *obstacle});
  }
  note_crashes(split, finding, load.process);
  journal::record(std::move(finding));
}

void check(const loader::Load& load) {
  Heaps heaps(load.process);
  if (options().heal_allocator && is_start_up(load) && loader::core_at_start_up()) redirect_glibc_if_replaced(heaps);
  undo_redirected_bindings(load, heaps);
  if (const auto avoided = split_avoided(load, heaps)) journal::record(describe_healed(*avoided, load));
  std::vector<Split> splits = find_splits(load, heaps);
  Error obstacle;
  if (options().heal_allocator && !is_start_up(load) && std::ranges::any_of(splits, &Split::certain)) {
    obstacle = try_healing(load, splits, heaps);
    for (const Split& split : splits) {
      if (!obstacle && split.certain) journal::record(describe_healed(split, load));
    }
    if (!obstacle) splits = find_splits(load, heaps);
  }
  for (const Split& split : splits) report_split(split, load, obstacle);
}

void remember_allocator(const loader::Objects& process) {
  const loader::Binding malloc = process.global("malloc");
  const auto current = state.lock();
  current->address = malloc.address;
  if (malloc.provider != nullptr) current->name = allocator_name(*malloc.provider);
}

class Allocator final : public Guard {
  void loaded(const loader::Load& load) const override {
    if (is_start_up(load)) remember_allocator(load.process);
    check(load);
  }

  void unloaded(const loader::Object& object) const override {
    forget_crashes_in(object);
    forget_heap(object);
    state.lock()->unhealed.erase(object.elf.start());
  }

  void describe(Fields& report) const override {
    const State current = *state.lock();
    const auto file = loader::file_at(current.address);
    report.push_back({"allocator", Fields{{"name", current.name.empty() ? "unknown" : current.name},
                                          {"file", file ? Value(file->path()) : Value()}}});
  }
};

}  // namespace

const Guard& allocator() {
  static constinit const Allocator instance;
  return instance;
}

}  // namespace gpushim::guards
