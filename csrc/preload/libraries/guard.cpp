// It reads the files of all that is loaded, so it waits until somebody asks.

#include "explain/libraries/mixed_libraries.h"

#include "model/options/current.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/loader/object_files.h"

namespace gpushim::guards {
namespace {

class MixedLibraries final : public Guard {
  void investigate() const override {
    // Only a warning: the job still runs, so it has not called the missing function.
    for (Finding& finding : rules::find_mixed_libraries(loader::original_paths(), Severity::warning)) {
      journal::record(std::move(finding));
    }
  }

  void exiting() const override {
    if (options().strict_about("mixed-libraries")) investigate();
  }
};

}  // namespace

const Guard& mixed_libraries() {
  static constinit const MixedLibraries instance;
  return instance;
}

}  // namespace gpushim::guards
