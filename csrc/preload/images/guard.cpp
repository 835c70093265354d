// Keeps a list of the kernel images handed to the driver, explains those that it refuses, and has them healed
// where that is allowed.
//
// Only a refusal is reported, never a single image's verdict: two in five of the fatbins in NVIDIA's own libraries have
// nothing for a GPU on which those libraries work.

#include <map>
#include <memory>
#include <unordered_map>

#include "base/shared.h"
#include "base/text.h"
#include "model/driver_errors.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/images/healing.h"
#include "preload/images/refusal.h"
#include "preload/journal/journal.h"

namespace gpushim::guards {
namespace {

constexpr size_t max_listed = 4096;
constexpr size_t max_libraries = 1 << 16;

struct Listed {
  std::shared_ptr<const HandedOver> what;
  int64_t loads = 0;
  std::optional<driver::Result> refused_with = {};
  bool is_healed = false;
};

struct Images {
  std::map<std::string, Listed> listed;
  std::unordered_map<const void*, std::shared_ptr<const HandedOver>> libraries;
};

constinit Shared<Images> images;

// Images in memory have no lasting identity, so those alike share a row.
std::string key_of(const HandedOver& what) {
  return cat(what.owner.name, '\n', address_of(what.data), '\n',
             what.image.error.value_or(describe(what.image.entries)));
}

std::shared_ptr<const HandedOver> remember(HandedOver what, const void* library, bool is_healed) {
  std::string key = key_of(what);
  auto shared = std::make_shared<const HandedOver>(std::move(what));
  const auto state = images.lock();
  if (state->listed.size() < max_listed || state->listed.contains(key)) {
    Listed& row = state->listed.try_emplace(std::move(key), Listed{shared}).first->second;
    ++row.loads;
    row.is_healed = is_healed;
    shared = row.what;
  }
  if (library != nullptr) {
    if (state->libraries.size() == max_libraries) state->libraries.erase(state->libraries.begin());
    state->libraries[library] = shared;
  }
  return shared;
}

driver::Result refuse(const Refusal& refusal) {
  const std::string key = key_of(refusal.what);
  if (const auto state = images.lock(); state->listed.contains(key))
    state->listed.at(key).refused_with = refusal.source.result;
  return report_refusal(refusal);
}

Fields row_of(const Listed& row, const std::string& file, const std::vector<driver::Device>& devices) {
  constexpr std::array places = {"embedded", "memory", "file"};
  const image::Image& content = row.what->image;
  Fields verdicts;
  for (const driver::Device& device : devices) {
    const std::string arch = cat("sm_", device.arch);
    if (field(verdicts, arch).text().empty()) {
      const image::Fit own = fit(content, driver::target_of(device));
      const bool is_compiled = own == image::Fit::ptx_too_new && row.is_healed && !row.refused_with;
      verdicts.push_back({arch, name_of(verdict_of(is_compiled ? image::Fit::jit : own))});
    }
  }
  return {{"file", file},
          {"place", places[static_cast<size_t>(row.what->place)]},
          {"format", name_of(content.format)},
          {"sass", architectures(content.entries, image::Kind::cubin)},
          {"ptx", architectures(content.entries, image::Kind::ptx)},
          {"verdicts", std::move(verdicts)},
          {"loads", row.loads},
          {"refused", row.refused_with},
          {"healed", row.is_healed},
          {"damage", content.error}};
}

class KernelImages final : public Guard {
  void image_loading(const driver::Call& call, const driver::ImageLoad& load,
                     driver::Replacement& replacement) const override {
    if (load.data != nullptr || load.path != nullptr) begin_healing(call, load, replacement);
  }

  void image_loaded(const driver::Call& call, const driver::ImageLoad& load, driver::Result& for_host) const override {
    if (load.data == nullptr && load.path == nullptr) return;
    const auto repair = load.replacement != nullptr ? finish_healing(load) : nullptr;
    const bool is_refused = driver::class_of(load.result) == driver::ErrorClass::image_refused;
    if (call.name.starts_with("cuLink") && !is_refused && !repair) return;
    const auto what =
        remember(read_handed_over(call, load), load.library, repair && repair->replacement.data != nullptr);
    if (is_refused) for_host = refuse({*what, call.name, nullptr, load, repair.get()});
  }

  void library_refused(const driver::Call& call, const void* library, const char* kernel,
                       driver::Result& for_host) const override {
    std::shared_ptr<const HandedOver> what;
    if (const auto state = images.lock(); state->libraries.contains(library)) what = state->libraries.at(library);
    if (!what) what = std::make_shared<const HandedOver>(read_handed_over(call, {}));
    const char* path = what->place == Place::file ? what->owner.name.c_str() : nullptr;
    for_host = refuse({*what, call.name, kernel, {what->data, path, library, for_host}, repair_of(library).get()});
  }

  void library_unloading(const void* library) const override {
    images.lock()->libraries.erase(library);
    set_repair_aside(library);
  }

  void library_unloaded(const void* library) const override { release_repair(library); }

  void device_used(const driver::Device& device) const override { tell_of_repairs_for(device); }

  void describe(Fields& report) const override {
    const auto listed = images.lock()->listed;
    if (listed.size() == max_listed) journal::add_gap(cat("only the first ", max_listed, " kernel images are listed"));
    const auto devices = driver::known_devices();
    std::map<std::string, std::string> paths;
    Value::List rows;
    for (const auto& [key, row] : listed) {
      std::string& path = paths[row.what->owner.name];
      if (path.empty()) path = row.what->owner.path();
      rows.emplace_back(row_of(row, path, devices));
    }
    report.push_back({"images", std::move(rows)});
  }
};

}  // namespace

const Guard& kernel_images() {
  static constinit const KernelImages instance;
  return instance;
}

}  // namespace gpushim::guards
