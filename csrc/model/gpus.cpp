#include "model/gpus.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/files.h"
#include "base/text.h"

namespace gpushim::sys {
namespace {

bool is_gpu_node(std::string_view name) {
  constexpr std::string_view prefix = "nvidia";
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return take_number(name) && name.empty();
}

template <class Test>
std::string first_word(const std::string& path, Test test) {
  const std::string text = read_file(path);
  const auto words = split(text, " \t\n");
  const auto found = std::ranges::find_if(words, test);
  return found == words.end() ? "" : std::string(*found);
}

Selection select_one(std::string_view entry, const Machine& machine) {
  if (entry.starts_with('"') || entry.starts_with('\'')) return Selection::quoted;
  const std::string name = lower(entry);
  if (name.empty() || name[0] == '-' || name == "none" || name == "void" || name == "nodevfiles")
    return Selection::hidden;
  if (const auto index = take_number(entry)) {
    const bool counted = machine.gpu_nodes > 0 && !machine.one_node_for_all;
    return *index < machine.usable_gpus || !counted ? Selection::some : Selection::out_of_range;
  }
  if (entry.starts_with("MIG-")) return Selection::some;  // only the driver can list these
  const auto abbreviates = [&](const std::string& uuid) { return lower(uuid).starts_with(name); };
  const bool well_formed =
      entry.starts_with("GPU-") && name.find_first_not_of("0123456789abcdef-", 4) == std::string::npos;
  return well_formed && (machine.uuids.empty() || std::ranges::any_of(machine.uuids, abbreviates))
             ? Selection::some
             : Selection::unknown_name;
}

// access() consults the device cgroup too.
std::optional<RefusedNode> refusal_of(const std::string& path) {
  const int error = access(path.c_str(), R_OK | W_OK) == 0 ? 0 : errno;
  return error == 0 ? std::nullopt : std::optional(RefusedNode{path, error});
}

void read_nodes(Machine& machine) {
  const std::vector<std::string> names = list_directory("/dev");
  const auto listed = [&](std::string_view name) { return std::ranges::count(names, name) != 0; };
  const auto add_gpu = [&](std::string_view name) {
    ++machine.gpu_nodes;
    auto refusal = refusal_of(cat("/dev/", name));
    refusal ? machine.refused_gpus.push_back(std::move(*refusal)) : void(++machine.usable_gpus);
  };
  const auto add_shared = [&](std::string_view name) {
    if (!listed(name)) return machine.missing_shared.push_back(cat("/dev/", name));
    if (auto refusal = refusal_of(cat("/dev/", name))) machine.refused_shared.push_back(std::move(*refusal));
  };
  machine.nodes_listed = !names.empty();
  if (!machine.nodes_listed) return;
  for (const std::string& name : names) {
    if (is_gpu_node(name)) add_gpu(name);
  }
  if (listed("dxg")) {
    machine.platform = Platform::wsl;
    add_gpu("dxg");
  } else if (listed("nvhost-gpu") || listed("nvgpu")) {
    machine.platform = Platform::jetson;
    add_gpu(listed("nvhost-gpu") ? "nvhost-gpu" : "nvgpu/igpu0/ctrl");
    add_shared("nvmap");
  } else {
    add_shared("nvidiactl");
    add_shared("nvidia-uvm");
  }
  machine.one_node_for_all = machine.platform != Platform::plain;
}

}  // namespace

Machine read_machine() {
  Machine machine;
  read_nodes(machine);
  for (const ModuleGpu& gpu : gpus_of_module()) machine.uuids.push_back(gpu.uuid);
  if (std::ranges::any_of(machine.uuids, &std::string::empty)) machine.uuids.clear();
  machine.module_version = first_word("/proc/driver/nvidia/version",
                                      [](std::string_view word) { return take_number(word) && word.starts_with('.'); });
  return machine;
}

std::vector<ModuleGpu> gpus_of_module() {
  std::vector<ModuleGpu> gpus;
  for (const std::string& address : list_directory("/proc/driver/nvidia/gpus")) {
    const std::string facts = read_file(cat("/proc/driver/nvidia/gpus/", address, "/information"));
    const std::string uuid = line_after(facts, "GPU UUID:");
    const std::string minor = line_after(facts, "Device Minor:");
    const bool is_excluded = line_after(facts, "GPU Excluded:") == "Yes" || line_after(facts, "Blacklisted:") == "Yes";
    // A GPU that nothing has opened yet shows question marks.
    gpus.push_back({address, uuid.starts_with("GPU-") && !contains(uuid, "?") ? uuid : "", line_after(facts, "Model:"),
                    !is_excluded && !minor.empty() && !refusal_of("/dev/nvidia" + minor)});
  }
  return gpus;
}

Selection select_gpus(std::optional<std::string_view> visible_devices, const Machine& machine) {
  if (!visible_devices) return Selection::some;
  const std::string_view value = *visible_devices;
  const Selection first = select_one(trim(value.substr(0, value.find(','))), machine);
  if (first != Selection::some) return first;
  // The driver stops at the first bad entry and keeps those before it, unless one is a repeat.
  std::vector<std::string_view> seen;
  for (const auto entry : split(value, ",")) {
    if (select_one(entry, machine) != Selection::some) break;
    if (std::ranges::count(seen, entry) != 0) return Selection::repeated;
    seen.push_back(entry);
  }
  return Selection::some;
}

std::optional<int> most_gpus_visible(std::optional<std::string_view> visible_devices, const Machine& machine) {
  // One node can stand for several MIG instances, which only the variable would name.
  const bool counted = machine.usable_gpus > 0 && !machine.one_node_for_all;
  if (!visible_devices) return counted ? std::optional(machine.usable_gpus) : std::nullopt;
  const auto entries = split(*visible_devices, ",");
  const auto selects = [&](std::string_view entry) { return select_one(entry, machine) == Selection::some; };
  return static_cast<int>(std::ranges::find_if_not(entries, selects) - entries.begin());
}

bool no_gpu_can_be_visible(std::optional<std::string_view> visible_devices, const Machine& machine, bool needs_nodes) {
  const bool none_usable = machine.nodes_listed && machine.usable_gpus == 0 && (machine.gpu_nodes > 0 || needs_nodes);
  return none_usable || select_gpus(visible_devices, machine) != Selection::some;
}

}  // namespace gpushim::sys
