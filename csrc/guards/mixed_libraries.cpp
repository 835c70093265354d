// It reads the files of all that is loaded, so it waits until somebody asks.

#include "rules/mixed_libraries.h"

#include "guards/guard.h"
#include "journal/journal.h"
#include "loader/object_files.h"
#include "options/current.h"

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
