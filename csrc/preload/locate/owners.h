// Which file a kernel came from. A dump names none, so the images that the driver was given are searched for it.
#pragma once

#include <string>
#include <vector>

#include "preload/driver/events.h"
#include "preload/images/handed_over.h"

namespace gpushim::guards {

struct KernelOwner {
  std::string path;
  Place place;
  auto operator<=>(const KernelOwner&) const = default;  // NOLINT(modernize-use-nullptr): it misreads `< 0`
};

void note_image_owner(const driver::Call& call, const driver::ImageLoad& load);

// All that have a kernel with this symbol. It loads zstd or LZ4, so run it under a deadline.
std::vector<KernelOwner> owners_of_kernel(const std::string& symbol);

}  // namespace gpushim::guards
