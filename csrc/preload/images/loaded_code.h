// Reads the GPU code of a library that this process has loaded.
//
// Its file is the cheap and exact way, as the section table that locates the fatbins is not mapped. Where the file is
// no longer the one that was loaded, or cannot be opened without harm, the library's own memory is searched.
#pragma once

#include <functional>

#include "base/files.h"
#include "formats/image/library.h"
#include "formats/image/unpack.h"
#include "model/images/builder.h"
#include "preload/loader/address_map.h"

namespace gpushim::guards {

enum class Source { file, memory, none };

struct LoadedCode {
  image::Library& library;
  bool in_full;  // false when the watch or damage stopped the reading
  rules::Builder builder;
};

// The library is valid only during the call, which must not record a finding or call the driver.
using UseCode = std::function<void(const LoadedCode& code)>;

// Calls `use` unless it returns `none`. `hosts_files` is null only for a library that is still being loaded. `unpack`
// serves only for a file, since the loader's list is locked while a library's memory is read.
Source read_loaded_code(const loader::Mapping& mapping, sys::OpenFiles* hosts_files, const image::Library::Watch& watch,
                        const UseCode& use, const image::Unpack& unpack = {});

// Opens compressed payloads, where that is safe. It loads zstd or LZ4 for as long as it lives, which takes the loader's
// lock. Another thread may hold that in a constructor, while it waits for the runtime's lock, which a hook holds.
class CautiousUnpacker {
 public:
  // It must not outlive this.
  image::Unpack as_function();

 private:
  sys::Unpacker unpacker_;
};

}  // namespace gpushim::guards
