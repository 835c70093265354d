// By NVIDIA's "GPU Memory Error Management" and nvml.h:
//
// - The recovery action (driver 570 and later) is the GPU's own answer to "can new work start here?". Where it says
//   yes, a repair that waits for the next reset is no trouble, since the bad page is already out of use.
// - The count of uncorrected errors stays until the driver is reloaded, long after the error was contained. So it may
//   be another job's from last week, and accuses nobody by itself.
// - A GPU that is past its threshold of SRAM errors is due for replacement, and one with a poor fabric is slow beside
//   others. Both still run jobs.
// - Rows that were remapped, lifetime counts and Xids are not asked for. Ordinary bugs raise Xids.

#include "explain/faults/gpu_health.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace gpushim::rules {
namespace {

std::string_view distress_text(sys::nvml::Result code) {
  return code == sys::nvml::gpu_is_lost          ? "it has fallen off the bus, or is otherwise lost"
         : code == sys::nvml::reset_required     ? "it needs a reset"
         : code == sys::nvml::insufficient_power ? "its power cables are not properly attached"
                                                 : "its interrupts do not work";
}

// By nvmlDeviceGpuRecoveryAction_t. Number 5 is about the IMEX domain that joins several machines, not this GPU.
constexpr auto recovery_texts = std::to_array<std::string_view>(
    {"", "it needs a reset", "it needs the machine restarted", "it needs its peer-to-peer traffic stopped",
     "it needs a reset once its jobs have ended", "", "it needs its PCIe bus reset", "it needs the system restarted"});

// Empty for a sound fabric.
std::string fabric_text(const sys::nvml::FabricInfo& fabric) {
  enum Summary { healthy = 1, unhealthy = 2, limited_capacity = 3 };
  if (fabric.status != sys::nvml::success)
    return cat("it failed to join the NVLink fabric, with error ", fabric.status);
  if (fabric.health_summary == healthy) return "";
  // The mask starts with two bits for each of these, in which 1 means yes. In the next four, 2 and up are mistakes.
  constexpr auto flags = std::to_array<std::string_view>(
      {"degraded bandwidth", "a route in recovery", "an unhealthy route", "an access time-out in recovery"});
  std::vector<std::string_view> faults;
  unsigned mask = fabric.health_mask;
  for (const std::string_view flag : flags) {
    if ((mask & 3) == 1) faults.push_back(flag);
    mask >>= 2;
  }
  if ((mask & 15) >= 2) faults.emplace_back("an incorrect configuration");
  if (!faults.empty()) return "its NVLink fabric has " + join(faults, " and ");
  return fabric.health_summary == unhealthy          ? "its NVLink fabric is unhealthy"
         : fabric.health_summary == limited_capacity ? "its NVLink fabric has limited capacity"
                                                     : "";
}

std::vector<std::string> all_said(const Health& health) {
  std::vector<std::string> said = health.troubles;
  said.insert(said.end(), health.cautions.begin(), health.cautions.end());
  return said;
}

}  // namespace

std::string health_text(const Health& health) {
  const std::vector<std::string> said = all_said(health);
  if (!said.empty()) return "NVML says: " + join(said, "; ");
  if (!health.unanswered.empty()) return "not known, as " + health.unanswered;
  return health.asked ? "NVML reports no lasting trouble" : "";
}

Health health_of(const sys::GpuState& state) {
  Health health{.asked = state.answered || state.distress != sys::nvml::success};
  health.is_unreachable = state.distress != sys::nvml::success;
  health.has_bad_memory = state.uncorrected_errors != 0 || state.remapping_pending || state.remapping_failed ||
                          state.retirement_pending || state.has_unrepairable_memory || state.is_past_sram_threshold;
  health.is_held = state.is_exclusive && state.is_in_use();
  if (const auto& failed = state.failed_questions; !failed.empty()) {
    health.unanswered =
        cat("NVML failed at ", failed[0], failed.size() > 1 ? cat(" and ", failed.size() - 1, " more") : "");
  }
  if (health.is_unreachable) health.troubles.emplace_back(distress_text(state.distress));
  if (state.remapping_failed) health.troubles.emplace_back("its bad memory could not be remapped");
  if (state.has_unrepairable_memory) health.troubles.emplace_back("it has memory that cannot be repaired");
  if (const unsigned action = state.recovery_action.value_or(0); action != 0) {
    const std::string_view text = action < recovery_texts.size() ? recovery_texts[action] : "";
    if (text.empty()) {  // a later driver's action may be harmless, so it must not drain a node
      health.cautions.push_back(cat("it asks for recovery action ", action));
    } else if (health.troubles.empty() || health.troubles[0] != text) {
      health.troubles.emplace_back(text);
    }
  }
  auto& pending = state.recovery_action == 0U ? health.cautions : health.troubles;
  if (state.remapping_pending) pending.emplace_back("bad memory waits for a reset to be remapped");
  if (state.retirement_pending) pending.emplace_back("bad memory waits for a restart to be retired");
  if (state.is_past_sram_threshold)
    health.cautions.emplace_back("its SRAM errors are past the threshold for replacement");
  if (std::string text = state.fabric ? fabric_text(*state.fabric) : ""; !text.empty()) {
    health.cautions.push_back(std::move(text));
  }
  if (const uint64_t count = state.uncorrected_errors; count != 0) {
    health.cautions.push_back(
        cat(count, " uncorrected ECC error", count == 1 ? "" : "s", " since the driver was loaded"));
  }
  return health;
}

Health health_at(const sys::GpuStates& states, size_t index) {
  Health health = index < states.gpus.size() ? health_of(states.gpus[index]) : Health();
  if (!health.asked && health.unanswered.empty())
    health.unanswered = states.failure.empty() ? "NVML does not list this GPU" : states.failure;
  return health;
}

Finding hardware_fault(const std::string& gpu, const std::string& uuid, const std::string& what, const Health& health) {
  const std::vector<std::string> said = all_said(health);
  const std::string seen = !what.empty() || said.empty() ? what : said[0];
  const bool has_uuid = starts_with_any(uuid, {"GPU-", "MIG-"});
  return {"hardware-fault",
          Severity::error,
          cat(gpu, " has a hardware fault", seen.empty() ? "" : ": ", seen),
          cat("keep jobs off ", has_uuid ? uuid : "this GPU",
              ", and have an administrator check `nvidia-smi -q` and `dmesg`, and reset or replace it"),
          {{"evidence", unless_empty(health_text(health))},
           {"gpu_uuid", has_uuid ? Value(uuid) : Value()},
           {"troubles", health.troubles.empty() ? Value() : Value(health.troubles)}},
          uuid};
}

}  // namespace gpushim::rules
