// Reads the GPU code of a library that this process has loaded.
//
// Its file is the cheap and exact way, as the section table that locates the fatbins is not mapped. Where the file is
// no longer the one that was loaded, or cannot be opened without harm, the library's own memory is searched.
#pragma once

#include <functional>

#include "image/library.h"
#include "loader/address_map.h"
#include "system/files.h"

namespace gpushim::guards {

enum class Source { file, memory, none };

// `in_full` is false when the watch or damage stopped the reading. The library is valid only during the call, which
// must not record a finding or call the driver.
using UseCode = std::function<void(const image::Library& library, bool in_full)>;

// Calls `use` unless it returns `none`. `hosts_files` is null only for a library that is still being loaded.
Source read_loaded_code(const loader::Mapping& mapping, sys::OpenFiles* hosts_files, const image::Library::Watch& watch,
                        const UseCode& use);

}  // namespace gpushim::guards
