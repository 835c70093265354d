#include "loader/address_map.h"

#include <map>

#include "base/shared.h"
#include "base/text.h"
#include "elf/file.h"
#include "system/files.h"
#include "system/memory.h"

namespace gpushim::loader {
namespace {

// By each readable segment's start.
constinit Shared<std::map<uintptr_t, Mapping>, AfterFork::keep> mappings;

std::string absolute(const std::string& path) {
  if (path.find('/') == std::string::npos) return path;  // the vDSO
  // The file's own link is kept: libcuda.so.1 is the name that users know.
  return cat(sys::real_path(std::string(directory_name(path))), '/', file_name(path));
}

// A relative name means nothing after a chdir. A descriptor's may come to mean a file of the host's, and opening and
// closing that would drop the host's locks on it.
std::string lasting_name(const std::string& name) {
  if (!name.starts_with("/proc/") && !name.starts_with("/dev/fd/"))
    return name.starts_with('/') ? name : absolute(name);
  const std::string target = sys::real_path(name);
  return target != name ? target : cat("(descriptor ", file_name(name), ')');
}

}  // namespace

std::string Mapping::path() const { return name.empty() ? sys::real_path("/proc/self/exe") : absolute(name); }

std::optional<Mapping> file_at(uintptr_t address) {
  const auto map = mappings.lock();
  auto found = map->upper_bound(address);
  if (found == map->begin() || address >= (--found)->second.end) return std::nullopt;
  return found->second;
}

std::optional<Mapping> live_file_at(uintptr_t address) {
  auto mapping = file_at(address);
  return mapping && elf::has_magic(sys::readable(pointer_to<void>(mapping->header), SELFMAG)) ? mapping : std::nullopt;
}

std::vector<Mapping> loaded_files() {
  std::vector<Mapping> files;
  const auto map = mappings.lock();
  for (const auto& [start, mapping] : *map) {
    if (files.empty() || files.back().name != mapping.name) files.push_back(mapping);
  }
  return files;
}

void add_mappings(const elf::Loaded& object, const std::string& name) {
  const std::string lasting = lasting_name(name);
  const auto map = mappings.lock();
  for (const Elf64_Phdr& segment : object.segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_R) == 0) continue;
    const uintptr_t start = object.base() + segment.p_vaddr;
    (*map)[start] = {lasting, start + segment.p_memsz, object.start()};
  }
}

void remove_mappings(uintptr_t start, uintptr_t end) {
  const auto map = mappings.lock();
  map->erase(map->lower_bound(start), map->lower_bound(end));
}

}  // namespace gpushim::loader
