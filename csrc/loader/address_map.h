// Which file an address belongs to, for use from any thread.
//
// dladdr would do, but it takes the loader's lock. A driver hook runs under the CUDA runtime's lock, which a library's
// constructor may be waiting for while it holds the loader's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "elf/loaded.h"

namespace gpushim::loader {

struct Mapping {
  std::string name;      // empty for the executable
  uintptr_t end;         // of the segment
  uintptr_t header = 0;  // the object's ELF header

  // Absolute, and without "..". It asks the file system, so keep it off paths that run often.
  [[nodiscard]] std::string path() const;
};

// A library stays listed from its dlclose until the next load.
std::optional<Mapping> file_at(uintptr_t address);
// As file_at, but it makes sure that the library is still there, for a system call.
std::optional<Mapping> live_file_at(uintptr_t address);
// One for each object.
std::vector<Mapping> loaded_files();

void add_mappings(const elf::Loaded& object, const std::string& name);
void remove_mappings(uintptr_t start, uintptr_t end);

}  // namespace gpushim::loader
