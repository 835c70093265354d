// Tells a CUDA runtime that is too new for the driver. Such a runtime gives error 35 by itself, with no call that
// fails, so only its version can be evidence.

#include <algorithm>
#include <map>

#include "base/memory.h"
#include "base/shared.h"
#include "base/text.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/loader/address_map.h"

namespace gpushim::guards {
namespace {

// For each file that holds a runtime, the major version that it is known to have at least.
constinit Shared<std::map<std::string, int>> runtime_majors;

std::optional<int> major_in_name(std::string_view path) {
  std::string_view name = file_name(path);
  if (!name.starts_with("libcudart") || !contains(name, ".so.")) return std::nullopt;
  name.remove_prefix(name.find(".so.") + 4);
  return take_number(name);
}

// From 13.1 a runtime asks only for the functions that the driver can have, and a static one has no name to go by. But
// the names of all that it knows lie together, after "cuInit". This one is new in CUDA 13.
bool knows_cuda_13(const char* first_name) {
  constexpr size_t reach = 2048;
  constexpr std::string_view wanted("\0cuCtxSynchronize_v2\0", 21);
  const Bytes names = sys::readable(first_name, reach);
  // Not find(): a host's AddressSanitizer would report its memchr for crossing the gaps between variables.
  const auto same = [](char left, char right) { return left == right; };
  return std::search(names.begin(), names.end(), wanted.begin(), wanted.end(), same) != names.end();
}

void compare(const loader::Mapping& file, int major, int driver_version) {
  const auto driver = image::Version::from_api(driver_version);
  if (major <= driver.major) return;
  journal::record(driver_too_old(driver, major, file.path()),
                  facts_of(old_driver(driver, major, driver::status().path)));
}

class RuntimeAge final : public Guard {
  // Only the runtime starts by asking for an empty name. Others ask for new functions, and do without them.
  void resolved(const driver::Call& call, std::string_view name, int version) const override {
    const auto file = loader::file_at(call.caller);
    if (!file || (!name.empty() && !runtime_majors.lock()->contains(file->name))) return;
    const int major = name == "cuInit" && knows_cuda_13(name.data()) ? 13 : version / 1000;
    {
      const auto known = runtime_majors.lock();
      int& newest = (*known)[file->name];
      if (major <= newest) return;
      newest = major;
    }
    // Some ask for the driver's version before anything else, and some afterwards.
    if (const auto driver_version = driver::ask_version()) compare(*file, major, *driver_version);
  }

  // A shared runtime may give up before it asks for any function.
  void version_given(const driver::Call& call, int version) const override {
    const auto file = loader::file_at(call.caller);
    if (!file || runtime_majors.lock()->contains(file->name)) return;
    if (const auto major = major_in_name(file->name)) compare(*file, *major, version);
  }
};

}  // namespace

const Guard& runtime_age() {
  static constinit const RuntimeAge instance;
  return instance;
}

}  // namespace gpushim::guards
