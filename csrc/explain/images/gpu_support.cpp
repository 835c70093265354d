#include "explain/images/gpu_support.h"

#include "base/text.h"

namespace gpushim::rules {

std::optional<Finding> check_gpu_support(const image::Target& target, const std::string& gpu,
                                         const std::string& driver) {
  const image::Architecture* known = image::architecture_of(target.arch);
  if (known == nullptr || known->is_embedded || !target.driver) return std::nullopt;
  const bool too_old = *target.driver < known->first_driver;
  if (!too_old && *target.driver <= known->last_driver.value_or(*target.driver)) return std::nullopt;
  const std::string needs =
      too_old ? driver_named(known->first_driver) + " or later" : driver_named(*known->last_driver) + " or older";
  return Finding{too_old ? Code("driver-too-old") : Code("driver-too-new"),
                 Severity::error,
                 cat(driver, too_old ? " is too old to drive " : " no longer drives ", gpu),
                 cat("give that machine ", needs),
                 {{"arch", cat("sm_", target.arch)}, {"found", driver}, {"needs", needs}}};
}

std::optional<bool> compiles_for(image::Version toolkit, int arch) {
  const image::Architecture* known = image::architecture_of(arch);
  if (known == nullptr) return std::nullopt;
  if (toolkit < known->first_cuda || toolkit.major > known->last_toolkit.value_or(toolkit.major)) return false;
  return toolkit.major > image::newest_known_cuda.major ? std::nullopt : std::optional(true);
}

}  // namespace gpushim::rules
