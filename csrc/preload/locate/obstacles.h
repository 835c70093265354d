#pragma once

#include <optional>
#include <string>

namespace gpushim::guards {

struct Obstacle {
  const char* cause;
  std::string why;
  std::string help;
};

Obstacle armed_too_late();
// Why dumps cannot or should not be armed before the context that is coming on `device`. It calls the driver.
std::optional<Obstacle> obstacle_to_arming(int device);

}  // namespace gpushim::guards
