// Which file an address belongs to, for use from any thread.
//
// dladdr would do, but it takes the loader's lock. A driver hook runs under the CUDA runtime's lock, which a library's
// constructor may be waiting for while it holds the loader's.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/elf/loaded.h"
#include "preload/loader/link_maps.h"

namespace gpushim::loader {

// A hash of a file's first bytes, which hold its layout and its build ID. It tells whether the file has been replaced.
class Fingerprint {
 public:
  Fingerprint() = default;
  explicit Fingerprint(Bytes start) : size_(start.size()), hash_(std::hash<Bytes>()(start)) {}
  [[nodiscard]] bool matches(Bytes file) const { return size_ != 0 && Fingerprint(file.substr(0, size_)) == *this; }
  auto operator<=>(const Fingerprint&) const = default;  // NOLINT(modernize-use-nullptr): it misreads `< 0`

 private:
  size_t size_ = 0;
  size_t hash_ = 0;
};

struct Mapping {
  std::string name;              // empty for the executable; without a slash if there never was a path
  uintptr_t end = 0;             // of the segment
  uintptr_t header = 0;          // the object's ELF header
  uintptr_t base = 0;            // what the loader added to the file's addresses
  Fingerprint fingerprint = {};  // as it was loaded

  // Absolute, and without "..". It asks the file system, so keep it off paths that run often.
  [[nodiscard]] std::string path() const;
  // A path that still leads to the file, or empty if there is none. See open_original().
  [[nodiscard]] std::string path_to_open() const;
};

// A library stays listed from its dlclose until the next load.
std::optional<Mapping> file_at(uintptr_t address);
// As file_at, but it spends a system call to check that the library is still mapped. Another thread may close it a
// moment later, so read its memory only if it is known to be in use, or inside while_loaded().
std::optional<Mapping> live_file_at(uintptr_t address);
// Keeps another thread's dlclose from unmapping the library under `use`, and returns what that returns; false if it is
// gone. `use` must not call dlopen or dlsym, whose lock a waiting dlclose holds.
bool while_loaded(const Mapping& mapping, const std::function<bool(Segments)>& use);
// One for each object.
std::vector<Mapping> loaded_files();
// How many of the objects loaded now are not listed, since nothing in their load called the hook.
int unseen_objects();

// For objects.cpp, which keeps this map up to date.
void add_mappings(const elf::Loaded& object, const std::string& name);
void remove_mappings(uintptr_t start, uintptr_t end);

}  // namespace gpushim::loader
