#pragma once

#include "preload/images/handed_over.h"
#include "preload/images/repair.h"

namespace gpushim::guards {

struct Refusal {
  const HandedOver& what;
  std::string_view call;
  const char* kernel;        // null when the call named none
  driver::ImageLoad source;  // the image, where it can still be read
  const Repair* repair;      // null unless one was made or declined
};

// Records the finding for an image that the driver has refused. It calls the driver. Returns the result for the
// host: where a repair failed, the one that the image would have got without it.
driver::Result report_refusal(const Refusal& refusal);

}  // namespace gpushim::guards
