// Notes a C++ runtime that comes from two places. Many such jobs work, so it is only a note.
//
// A second copy does no harm while it wins all bindings or none, so only bindings that go to both count. Those are read
// only once a second copy is there: other loads cost one lookup in each new object's hash table.

#include "preload/guard.h"

#include <algorithm>
#include <atomic>

#include "model/cxx_runtime.h"
#include "preload/journal/journal.h"

namespace gpushim::guards {
namespace {

using loader::Object;

constinit std::atomic<bool> has_other_unwinder{false};

bool is_libstdcxx(const Object& object) { return object.elf.soname() == cxx_runtime::shared_name; }

bool is_other_unwinder(const Object* object) {
  return object->elf.defines(cxx_runtime::resume) && !cxx_runtime::is_gccs_unwinder(object->elf.soname());
}

std::vector<const Object*> providers_for(const loader::Objects& process, const Object& user,
                                         std::initializer_list<std::string_view> names) {
  std::vector<const Object*> providers;
  for (const elf::Slot& slot : user.elf.slots(elf::NameSet(names))) {
    if (const Object* provider = process.binding(user, slot, std::data(names)[slot.name]).provider)
      providers.push_back(provider);
  }
  return providers;
}

void note_runtime(const Finding& finding) { journal::record(finding, facts_of(OwnedFile{finding.detail("file")})); }

// Each copy numbers the locale's facets with a counter of its own, so ids from two copies collide.
void check_facets(const loader::Objects& process, const Object& shared) {
  const auto is_copy = [&](const Object& object) {
    return !is_libstdcxx(object) && object.elf.defines(cxx_runtime::mark_of_copy);
  };
  if (std::ranges::none_of(process.all(), is_copy)) return;
  const auto providers = providers_for(
      process, shared, {cxx_runtime::unique_facet, "_ZNSt5ctypeIcE2idE", "_ZNSt7__cxx118numpunctIcE2idE"});
  const auto copy = std::ranges::find_if(providers, [&](const Object* provider) { return is_copy(*provider); });
  if (copy != providers.end() && std::ranges::count(providers, &shared) != 0)
    note_runtime(cxx_runtime::exported_copy((*copy)->path(), shared.path(), Severity::note));
}

// libstdc++ throws an exception and reads each frame's state, and `user` passes it on after its destructors.
void check_unwinders(const loader::Objects& process, const Object& user) {
  const auto personality = providers_for(process, user, {"__gxx_personality_v0"});
  if (personality.empty() || !is_libstdcxx(*personality[0])) return;
  auto unwinders = providers_for(
      process, *personality[0],
      {"_Unwind_RaiseException", "_Unwind_GetIPInfo", "_Unwind_GetLanguageSpecificData", "_Unwind_SetIP"});
  for (const Object* own : providers_for(process, user, {cxx_runtime::resume})) unwinders.push_back(own);
  const auto is_gccs = [](const Object* object) { return cxx_runtime::is_gccs_unwinder(object->elf.soname()); };
  const auto other = std::ranges::find_if_not(unwinders, is_gccs);
  if (other != unwinders.end() && std::ranges::any_of(unwinders, is_gccs))
    note_runtime(cxx_runtime::second_unwinder((*other)->path(), user.path(), Severity::note));
}

class CxxRuntime final : public Guard {
  void loaded(const loader::Load& load) const override {
    if (std::ranges::any_of(load.objects, is_other_unwinder)) has_other_unwinder = true;
    for (const Object* object : load.objects) {
      if (is_libstdcxx(*object)) check_facets(load.process, *object);
      if (has_other_unwinder) check_unwinders(load.process, *object);
    }
  }
};

}  // namespace

const Guard& cxx_runtimes() {
  static constinit const CxxRuntime instance;
  return instance;
}

}  // namespace gpushim::guards
