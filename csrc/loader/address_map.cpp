#include "loader/address_map.h"

#include <map>

#include "base/shared.h"
#include "base/text.h"
#include "system/files.h"

namespace gpushim::loader {
namespace {

// By each readable segment's start.
constinit Shared<std::map<uintptr_t, Mapping>, AfterFork::keep> mappings;

std::string absolute(const std::string& path) {
  if (path.find('/') == std::string::npos) return path;  // the vDSO
  // The file's own link is kept: libcuda.so.1 is the name that users know.
  return cat(sys::real_path(std::string(directory_name(path))), '/', file_name(path));
}

}  // namespace

std::string Mapping::path() const { return name.empty() ? sys::real_path("/proc/self/exe") : absolute(name); }

std::optional<Mapping> file_at(uintptr_t address) {
  const auto map = mappings.lock();
  auto found = map->upper_bound(address);
  if (found == map->begin() || address >= (--found)->second.end) return std::nullopt;
  return found->second;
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
  // A relative name means nothing after a chdir.
  const std::string lasting = name.starts_with('/') ? name : absolute(name);
  const auto map = mappings.lock();
  for (const Elf64_Phdr& segment : object.segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_R) == 0) continue;
    const uintptr_t start = object.base() + segment.p_vaddr;
    (*map)[start] = {lasting, start + segment.p_memsz};
  }
}

void remove_mappings(uintptr_t start, uintptr_t end) {
  const auto map = mappings.lock();
  map->erase(map->lower_bound(start), map->lower_bound(end));
}

}  // namespace gpushim::loader
