// Has the explainer look for parts of one CUDA library that come from different installs. That reads the file of
// every loaded library, so it waits until somebody asks.

#include "preload/guard.h"

#include <algorithm>

#include "model/nvidia_libraries.h"
#include "model/options/current.h"
#include "preload/explainer/client.h"
#include "preload/journal/journal.h"
#include "preload/loader/object_files.h"

namespace gpushim::guards {
namespace {

class MixedLibraries final : public Guard {
  void investigate() const override {
    const LoadedLibraries loaded{loader::original_paths()};
    if (std::ranges::none_of(loaded.paths, is_in_checked_family)) return;
    explainer::Answers answers = explainer::ask({{"", facts_of(loaded)}});
    if (answers.failure)
      return journal::note_unwatched("mixed libraries were not looked for: " + *answers.failure,
                                     "remove that obstacle, or run `gpushim doctor`");
    for (Finding& finding : answers.findings[0]) journal::record(std::move(finding));
  }

  void exiting(bool /*failed*/) const override {
    if (options().strict_about("mixed-libraries")) investigate();
  }
};

}  // namespace

const Guard& mixed_libraries() {
  static constinit const MixedLibraries instance;
  return instance;
}

}  // namespace gpushim::guards
