// The files behind loaded objects. A file may have been deleted or rebuilt since it was loaded, and what is at its path
// then says nothing about this process.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "preload/loader/address_map.h"

namespace gpushim::loader {

// The file that `mapping` was loaded from. Null when it is gone, changed, unreadable, or among `to_avoid`.
std::unique_ptr<sys::MappedFile> open_original(const Mapping& mapping, sys::OpenFiles* to_avoid);

// The paths of the loaded objects for which open_original() works, in the order of loading.
std::vector<std::string> original_paths();

}  // namespace gpushim::loader
