#include "preload/driver/devices.h"

#include <map>

#include "base/shared.h"
#include "base/text.h"
#include "preload/driver/queries.h"

namespace gpushim::driver {
namespace {

constinit Shared<std::map<int, Device>, AfterFork::keep> devices;

}  // namespace

std::optional<Device> known_device(int index) {
  const auto known = devices.lock();
  const auto found = known->find(index);
  return found != known->end() && found->second.arch != 0 ? std::optional(found->second) : std::nullopt;
}

std::vector<Device> known_devices() {
  std::vector<Device> list;
  const auto known = devices.lock();
  for (const auto& [index, device] : *known) {
    if (device.arch != 0) list.push_back(device);
  }
  return list;
}

std::optional<Device> identify_device(std::optional<int> index) {
  if (!index) return std::nullopt;
  auto device = known_device(*index);
  if (device && !device->uuid.empty()) return device;
  const auto arch = device ? device->arch : ask_arch(*index);
  if (!arch) return std::nullopt;
  auto uuid = ask_uuid(*index);
  const auto known = devices.lock();
  Device& kept = (*known)[*index];
  kept.index = *index;
  kept.arch = *arch;
  if (uuid) kept.uuid = std::move(*uuid);
  return kept;
}

std::vector<Device> identify_all_devices() {
  for (int index = 0, count = ask_device_count().value_or(0); index < count; ++index) identify_device(index);
  return known_devices();
}

std::optional<Device> name_device(std::optional<int> index) {
  auto device = identify_device(index);
  if (!device || !device->name.empty()) return device;
  device->name = ask_name(device->index).value_or("");
  if (!device->name.empty()) note_device_name(device->index, device->name);
  return device;
}

void note_device_name(int index, std::string_view name) { (*devices.lock())[index].name = name; }

void forget_devices() { devices.lock()->clear(); }

}  // namespace gpushim::driver
