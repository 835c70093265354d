// Makes a copy of an image whose PTX has a version that the driver knows. See model/images/ptx_repair.h.
#pragma once

#include <list>
#include <memory>
#include <set>

#include "formats/image/fatbin.h"
#include "model/images/verdict.h"
#include "preload/driver/events.h"

namespace gpushim::guards {

// It points into itself, and a library may read it until that is unloaded.
struct Repair {
  Error declined;
  driver::Replacement replacement;  // empty when declined
  std::set<int> archs;              // of the GPUs that need it
  image::Version from, to;
  uint64_t ptx_bytes = 0;

  std::list<std::string> images;
  std::vector<uintptr_t> link_inputs;
  image::Wrapper wrapper{};
};

// Null unless one of the targets would refuse the image for its PTX's version alone. An image whose cubin for
// that GPU is in a form that the driver cannot read is left as it is, since the PTX beside it may be other code.
std::shared_ptr<const Repair> repair_for(const driver::ImageLoad& load, const std::vector<image::Target>& targets);

// Why a repaired image does not compile, in the compiler's words. It calls the driver, which compiles it again.
std::string compilers_reason(const Repair& repair);

}  // namespace gpushim::guards
