#include "preload/images/healing.h"

#include <map>
#include <set>
#include <utility>

#include "base/shared.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/images/compile_cache.h"
#include "preload/journal/journal.h"

namespace gpushim::guards {
namespace {

struct Healed {
  std::shared_ptr<const Repair> repair;
  std::string file;
  Place place = {};
};

struct Repairs {
  std::map<const void*, Healed> loading;  // by the hook's own variable
  std::map<const void*, Healed> libraries;
  std::map<std::pair<pthread_t, const void*>, Healed> unloading;
  std::set<size_t> counted;  // the cache keeps an image once, however often it is loaded
  uint64_t ptx_bytes = 0;
};

constinit Shared<Repairs> repairs;

// A module or a link is for the current GPU. A library serves every GPU that the job may come to use.
std::vector<driver::Device> devices_served(const driver::Call& call) {
  const auto current =
      call.name.starts_with("cuLibrary") ? std::nullopt : driver::identify_device(driver::current_device());
  return current ? std::vector{*current} : driver::identify_all_devices();
}

uint64_t ptx_bytes_with(const Repair& repair) {
  size_t identity = 0;
  for (const std::string& copy : repair.images) identity += std::hash<std::string>()(copy);
  const auto state = repairs.lock();
  if (state->counted.insert(identity).second) state->ptx_bytes += repair.ptx_bytes;
  return state->ptx_bytes;
}

void announce(const Healed& healed, int index) {
  const auto device = driver::name_device(index);
  if (!device || healed.repair->replacement.data == nullptr || !healed.repair->archs.contains(device->arch)) return;
  if (!journal::repeat("ptx-healed", healed.file, Severity::warning)) {
    const std::string from = healed.repair->from.text(), to = healed.repair->to.text();
    const bool only_passed = only_passed_through(healed.file, healed.place);
    Finding finding{
        "ptx-healed",
        Severity::warning,
        cat("compiling the PTX ", from, only_passed ? " loaded by " : " of ", file_name(healed.file), " as PTX ", to,
            " for ", device->label(), "; until the driver has cached it, each image can take a minute"),
        cat("nothing; with a driver for CUDA ", first_cuda_for(healed.repair->from).text(), " it would need no repair"),
        {{"arch", cat("sm_", device->arch)},
         {"ptx_version", from},
         {"lowered_to", to},
         {"device", device->index},
         {"gpu_uuid", device->uuid}},
        healed.file};
    name_source(finding, healed.file, healed.place);
    journal::record(std::move(finding), only_passed ? Facts() : facts_of(OwnedFile{healed.file}));
  }
  if (auto problem = check_compile_cache(ptx_bytes_with(*healed.repair))) journal::record(std::move(*problem));
}

}  // namespace

void begin_healing(const driver::Call& call, const driver::ImageLoad& load, driver::Replacement& replacement) {
  const std::vector<driver::Device> devices = devices_served(call);
  std::vector<image::Target> targets;
  targets.reserve(devices.size());
  for (const driver::Device& device : devices) targets.push_back(driver::target_of(device));
  Healed healed{repair_for(load, targets), {}};
  if (!healed.repair) return;
  const HandedOver what = read_handed_over(call, load);
  healed.file = what.owner.path();
  healed.place = what.place;
  repairs.lock()->loading[&replacement] = healed;
  replacement = healed.repair->replacement;

  // Nothing is compiled for a GPU until the job uses it.
  const std::set<int> used = driver::activity().devices_used;
  for (const driver::Device& device : devices) {
    const bool is_in_use = devices.size() == 1 || used.contains(device.index);
    if (is_in_use && healed.repair->archs.contains(device.arch)) return announce(healed, device.index);
  }
}

std::shared_ptr<const Repair> finish_healing(const driver::ImageLoad& load) {
  const auto state = repairs.lock();
  auto taken = state->loading.extract(load.replacement);
  if (!taken) return nullptr;
  auto repair = taken.mapped().repair;
  if (load.library != nullptr) {
    // Moving the node allocates nothing, so no failure can free what the driver now points to.
    taken.key() = load.library;
    state->libraries.erase(load.library);
    state->libraries.insert(std::move(taken));
  }
  return repair;
}

std::shared_ptr<const Repair> repair_of(const void* library) {
  const auto state = repairs.lock();
  const auto found = state->libraries.find(library);
  return found != state->libraries.end() ? found->second.repair : nullptr;
}

void tell_of_repairs_for(const driver::Device& device) {
  const auto libraries = repairs.lock()->libraries;
  for (const auto& [library, healed] : libraries) {
    if (!journal::has("ptx-healed", healed.file)) announce(healed, device.index);
  }
}

void set_repair_aside(const void* library) {
  const auto state = repairs.lock();
  const auto found = state->libraries.find(library);
  if (found == state->libraries.end()) return;
  state->unloading[{pthread_self(), library}] = found->second;
  state->libraries.erase(found);
}

void release_repair(const void* library) { repairs.lock()->unloading.erase({pthread_self(), library}); }

}  // namespace gpushim::guards
