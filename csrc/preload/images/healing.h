// Decides when an image is repaired, says so, and keeps each repair for as long as the driver may read it.
#pragma once

#include "preload/images/handed_over.h"
#include "preload/images/repair.h"

namespace gpushim::guards {

// Before a load call. It calls the driver.
void begin_healing(const driver::Call& call, const driver::ImageLoad& load, driver::Replacement& replacement);
// After that call. Gives its repair, if one was made or declined.
std::shared_ptr<const Repair> finish_healing(const driver::ImageLoad& load);

std::shared_ptr<const Repair> repair_of(const void* library);
// Tells of the libraries that were repaired for a GPU before the job used it.
void tell_of_repairs_for(const driver::Device& device);

// Around cuLibraryUnload. Once that has returned, another thread may be given the same handle.
void set_repair_aside(const void* library);
void release_repair(const void* library);

}  // namespace gpushim::guards
