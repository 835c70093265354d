// It reads the files of all that is loaded, so it waits until somebody asks.

#include "rules/mixed_libraries.h"

#include "guards/guard.h"
#include "journal/journal.h"
#include "loader/object_files.h"

namespace gpushim::guards {
namespace {

class MixedLibraries final : public Guard {
  void investigate() const override {
    // The process has loaded them, so it has not called what is missing.
    for (Finding& finding : rules::find_mixed_libraries(loader::original_paths(), Severity::warning)) {
      journal::record(std::move(finding));
    }
  }
};

}  // namespace

const Guard& mixed_libraries() {
  static constinit const MixedLibraries instance;
  return instance;
}

}  // namespace gpushim::guards
