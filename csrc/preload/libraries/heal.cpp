#include "preload/libraries/heal.h"

#include <dlfcn.h>

#include <atomic>
#include <map>

#include "base/environment.h"
#include "base/environment_copy.h"
#include "base/json.h"
#include "base/shared.h"
#include "base/shield.h"
#include "model/loads/refusal.h"
#include "model/loads/rivals.h"
#include "model/nvidia_libraries.h"
#include "model/options/options.h"
#include "preload/explainer/client.h"
#include "preload/journal/journal.h"
#include "preload/libraries/opening.h"
#include "preload/loader/link_maps.h"

namespace gpushim::guards {
namespace {

// The explainer may have to start a driver, and to read large symbol tables from a file server.
constexpr std::chrono::seconds time_to_plan(30);

struct Cure {
  std::vector<Finding> findings;
  std::vector<loads::Links> files;  // to open, in this order
  bool first_is_global = false;
  std::string other_name = {};  // for a name that is no soname, such as libcuda.so, the file to open in its place
};

// By the doubts that each settles. Nothing is ever removed, so a cure may be used without the lock.
constinit Shared<std::map<std::string, Cure>, AfterFork::keep> cures;
constinit std::atomic<bool> was_given_own_cuda{false};
constinit std::atomic<std::string*> restored_preloads{nullptr};  // kept reachable for leak checkers

// Empty if no other copy could serve any step of the load.
std::string doubts_about(const loads::Opening& opening) {
  std::string doubts;
  for (const loads::Step& step : loads::walk(opening)) {
    if (step.source == loads::Step::Source::loaded) continue;
    const Paths rivals = loads::rivals_of(opening.process, step);
    if (!rivals.empty() || step.file.may_export_libstdcxx) doubts += cat(step.file.path, ' ', join(rivals), '\n');
  }
  return doubts;
}

Cure ask_for_cure(const loads::Opening& opening) {
  explainer::Answers answers = explainer::ask({{"", facts_of(opening)}}, time_to_plan);
  if (answers.failure) {
    journal::record({"unwatched",
                     Severity::warning,
                     "libraries are not healed: " + *answers.failure,
                     "remove that obstacle, or take `libraries` out of GPUSHIM_HEAL",
                     {},
                     "healing"});
    return {};
  }
  Cure cure;
  cure.findings = std::move(answers.findings[0]);
  if (cure.findings.empty()) return cure;
  Paths paths = field(cure.findings[0].details, "opened").texts();
  const std::string global = cure.findings[0].detail("opened_globally");
  cure.first_is_global = !global.empty();
  if (cure.first_is_global) paths.insert(paths.begin(), global);
  for (const std::string& path : paths) cure.files.push_back(loads::read_links(path).value_or(loads::Links{path}));
  for (const Finding& finding : cure.findings) {
    if (finding.detail("library") == opening.name && soname_of(finding.detail("winner")) != opening.name)
      cure.other_name = finding.detail("winner");
  }
  return cure;
}

const Cure* cure_for(loads::Opening& opening, int flags, uintptr_t caller) {
  if (const link_map* map = loader::map_at(caller)) opening.caller = map->l_name;
  opening.is_deep_bound = (flags & RTLD_DEEPBIND) != 0;
  opening.process.was_given_own_cuda = was_given_own_cuda;
  std::string doubts = doubts_about(opening);
  if (doubts.empty()) return nullptr;
  doubts += cat(opening.name, ' ', opening.caller, ' ', flags, opening.process.was_given_own_cuda ? " own" : "");
  if (const auto known = cures.lock(); known->contains(doubts)) return &known->at(doubts);
  Cure cure = ask_for_cure(opening);
  return &cures.lock()->emplace(std::move(doubts), std::move(cure)).first->second;
}

// The loaded file that answers to a name, with no reference kept to it.
void* handle_of(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle != nullptr) dlclose(handle);
  return handle;
}

// Null if it worked. Another thread may load the wrong copy at any moment, and then that one stands.
const char* open_alone(const loads::Links& file, int flags) {
  constexpr const char* too_late = "another thread has loaded another copy meanwhile";
  const std::string& soname = file.soname.empty() ? file.path : file.soname;
  if (void* holder = handle_of(soname); holder != nullptr && holder != handle_of(file.path)) return too_late;
  void* opened = dlopen(file.path.c_str(), flags);
  if (opened == nullptr) return dlerror();
  if (opened == handle_of(soname)) return nullptr;
  dlclose(opened);
  return too_late;
}

void record_cure(const Cure& cure, const char* complaint) {
  if (complaint != nullptr) {
    const std::string name = cure.findings[0].detail("library");
    return journal::record(loads::not_healed(name, cure.findings[0].detail("loser").empty(), complaint));
  }
  for (const Finding& finding : cure.findings) {
    if (finding.detail("loser").empty() && nvidia_soname(finding.detail("winner")).has(NvidiaLibrary::toolkit))
      was_given_own_cuda = true;
    journal::record(finding);
  }
}

}  // namespace

const char* heal_load(const char* name, int flags, uintptr_t caller) {
  const Cure* cure = nullptr;
  shielded([&] {
    with_opening([&](loads::Opening& opening) {
      opening.name = name;
      cure = cure_for(opening, flags, caller);
    });
  });
  if (cure == nullptr) return name;
  const char* complaint = nullptr;
  size_t opened = 0;
  for (; opened < cure->files.size(); ++opened) {
    // The real dlopen makes them global, if it is asked to.
    const int scope = opened == 0 && cure->first_is_global ? RTLD_GLOBAL : RTLD_LOCAL;
    complaint = open_alone(cure->files[opened], (flags & (RTLD_BINDING_MASK | RTLD_DEEPBIND)) | scope);
    if (complaint != nullptr) break;
  }
  shielded([&] { record_cure(*cure, complaint); });
  if (complaint == nullptr) return cure->other_name.empty() ? name : cure->other_name.c_str();
  while (opened-- > 0) {
    if (void* handle = handle_of(cure->files[opened].path)) dlclose(handle);
  }
  return name;
}

void finish_healed_start() {
  const Value start = parse_json(environment(healed_start_variable)).value_or(Value());
  char** preloads = start.is_null() ? nullptr : sys::find_entry("LD_PRELOAD=");
  if (preloads == nullptr) return;
  // Not setenv and unsetenv: shells define their own, which fail before main.
  restored_preloads = new std::string("LD_PRELOAD=" + start["preloads"].text());
  *preloads = restored_preloads.load()->data();
  for (char** entry = sys::find_entry(cat(healed_start_variable, '=')); entry != nullptr && *entry != nullptr; ++entry)
    entry[0] = entry[1];
  sys::refresh_environment();
  for (const Value& repair : start["repairs"].items()) {
    if (auto finding = from_record(repair)) journal::record(std::move(*finding));
  }
}

}  // namespace gpushim::guards
