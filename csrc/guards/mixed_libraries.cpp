// It reads the files of all that is loaded, so it waits until somebody asks.

#include "system/mixed_libraries.h"

#include "guards/guard.h"
#include "journal/journal.h"
#include "loader/address_map.h"

namespace gpushim::guards {
namespace {

class MixedLibraries final : public Guard {
  void investigate() const override {
    std::vector<std::string> files;
    for (const loader::Mapping& mapping : loader::loaded_files()) files.push_back(mapping.path());
    for (Finding& finding : sys::find_mixed_libraries(files)) journal::record(std::move(finding));
  }
};

constinit const MixedLibraries instance;

}  // namespace

const Guard& mixed_libraries() { return instance; }

}  // namespace gpushim::guards
