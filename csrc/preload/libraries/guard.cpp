// Watches which libraries the job loads and fails to load, and has the explainer judge them where there is cause.

#include "preload/guard.h"

#include <algorithm>

#include "base/shared.h"
#include "base/text.h"
#include "model/nvidia_libraries.h"
#include "model/options/current.h"
#include "preload/explainer/client.h"
#include "preload/journal/journal.h"
#include "preload/libraries/attempts.h"
#include "preload/libraries/heal.h"
#include "preload/libraries/outcome.h"
#include "preload/loader/object_files.h"

namespace gpushim::guards {
namespace {

// The directories from which each family, such as cuDNN, has been loaded.
constinit Shared<std::map<std::string, std::set<std::string>>, AfterFork::keep> homes_of_families;

// It reads the file of every loaded library.
void look_for_mixed_libraries() {
  const LoadedLibraries loaded{loader::original_paths()};
  if (std::ranges::none_of(loaded.paths, is_in_checked_family)) return;
  explainer::Answers answers = explainer::ask({{"", facts_of(loaded)}});
  if (answers.failure) {
    return journal::note_unwatched("mixed libraries were not looked for: " + *answers.failure,
                                   "remove that obstacle, or run `gpushim doctor`");
  }
  for (Finding& finding : answers.findings[0]) journal::record(std::move(finding));
}

// Returns whether that is one more directory for a family that had one.
bool note_home(const loader::Object& member) {
  const std::string home(directory_name(member.path()));
  const auto families = homes_of_families.lock();
  std::set<std::string>& homes = (*families)[nvidia_soname(member.name).family];
  return homes.insert(home).second && homes.size() > 1;
}

bool is_part_for_cudnn(const FailedLoad& load) {
  return is_main_cudnn(load.caller) && nvidia_soname(load.name).has(NvidiaLibrary::part);
}

class Libraries final : public Guard {
  void opening(std::string_view name, uintptr_t caller) const override {
    journal::watch_exit();
    note_attempt(name, caller);
    // cuDNN 9 tries a part's name with ever less of its version, and aborts if this last one fails too.
    if (!name.starts_with("libcudnn_") || !name.ends_with(".so")) return;
    const std::string cudnn = loader::file_at(caller).value_or(loader::Mapping()).name;
    FailedLoad part{cat(name, '.', major_version_of(cudnn)), cudnn, {}};
    if (is_part_for_cudnn(part)) tell_of_missing_part(std::move(part));
  }

  const char* choosing(const char* name, int flags, uintptr_t caller) const override {
    return options().heal_libraries ? heal_load(name, flags, caller) : name;
  }

  void complained(std::string_view complaint) const override {
    auto load = note_complaint(complaint);
    // cuDNN 8 tries one name, and prints the complaint as it aborts.
    if (load && is_part_for_cudnn(*load) && load->name.ends_with(".so.8")) tell_of_missing_part(std::move(*load));
  }

  // A family whose parts are of two releases may abort at any call, so it cannot wait for the exit.
  void loaded(const loader::Load& load) const override {
    if (options().heal_libraries && load.objects[0]->name.empty()) finish_healed_start();
    note_load(load);
    bool is_split = false;
    for (const loader::Object* object : load.objects) {
      if (!is_in_checked_family(object->name)) continue;
      journal::watch_exit();
      is_split = note_home(*object) || is_split;
    }
    if (is_split) look_for_mixed_libraries();
  }

  void device_used(const driver::Device& /*device*/) const override { forget_attempts(); }

  void image_loaded(const driver::Call& /*call*/, const driver::ImageLoad& load,
                    driver::Result& /*for_host*/) const override {
    if (load.result == driver::success) forget_attempts();
  }

  void investigate() const override { look_for_mixed_libraries(); }

  void exiting(bool failed) const override {
    judge_outcome(failed);
    if (options().strict_about("mixed-libraries")) look_for_mixed_libraries();
  }
};

}  // namespace

const Guard& libraries() {
  static constinit const Libraries instance;
  return instance;
}

}  // namespace gpushim::guards
