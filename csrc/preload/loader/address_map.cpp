#include "preload/loader/address_map.h"

#include <sys/auxv.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "base/files.h"
#include "base/memory.h"
#include "base/shared.h"
#include "base/text.h"

namespace gpushim::loader {
namespace {

// By each readable segment's start.
constinit Shared<std::map<uintptr_t, Mapping>, AfterFork::keep> mappings;

std::string absolute(const std::string& path) {
  if (path.find('/') == std::string::npos || path.starts_with("memfd:")) return path;  // or the vDSO
  // Only the directory's symlinks are resolved: libcuda.so.1 is the name that users know.
  return cat(sys::real_path(std::string(directory_name(path))), '/', file_name(path));
}

// The kernel adds this mark to a file that was deleted, or that never had a path.
std::string_view without_deleted_mark(std::string_view path) {
  constexpr std::string_view mark = " (deleted)";
  if (path.ends_with(mark)) path.remove_suffix(mark.size());
  return path.substr(path.starts_with("/memfd:") ? 1 : 0);
}

// Resolves names that go stale: a relative path after a chdir, and /proc/self/fd/N once the descriptor is closed.
std::string lasting_name(const std::string& name) {
  if (!name.starts_with("/proc/") && !name.starts_with("/dev/fd/"))
    return name.starts_with('/') ? name : absolute(name);
  const std::string target = sys::link_target(name);
  return target.empty() ? sys::real_path(name) : std::string(without_deleted_mark(target));
}

// As in `/lib64/ld-linux-x86-64.so.2 program`, where /proc/self/exe is the dynamic loader and not the program.
bool started_through_loader() { return getauxval(AT_BASE) == 0; }

std::string executable_path(uintptr_t header) {
  const std::string path = started_through_loader() ? sys::file_mapped_at(header) : sys::link_target("/proc/self/exe");
  return path.empty() ? program_invocation_name : std::string(without_deleted_mark(path));
}

Fingerprint fingerprint_of(const elf::Loaded& object) {
  constexpr uint64_t size = 1024;
  const auto first = std::ranges::find(object.segments(), PT_LOAD, &Elf64_Phdr::p_type);
  if (first == object.segments().end() || (first->p_flags & PF_R) == 0) return {};
  return Fingerprint({pointer_to<const char>(object.start()), std::min(size, first->p_filesz)});
}

}  // namespace

std::string Mapping::path() const { return name.empty() ? executable_path(header) : absolute(name); }

std::string Mapping::path_to_open() const {
  if (name.empty()) return started_through_loader() ? path() : "/proc/self/exe";
  return name.starts_with('/') ? name : "";
}

std::optional<Mapping> file_at(uintptr_t address) {
  const auto map = mappings.lock();
  auto found = map->upper_bound(address);
  if (found == map->begin() || address >= (--found)->second.end) return std::nullopt;
  return found->second;
}

std::optional<Mapping> live_file_at(uintptr_t address) {
  auto mapping = file_at(address);
  return mapping && sys::holds_word(mapping->header, *read_at<uint32_t>(ELFMAG, 0)) ? mapping : std::nullopt;
}

bool while_loaded(const Mapping& mapping, const std::function<bool(Segments)>& use) {
  bool answer = false;
  any_loaded([&](uintptr_t base, Segments segments) {
    if (base == mapping.base) answer = use(segments);
    return base == mapping.base;
  });
  return answer;
}

std::vector<Mapping> loaded_files() {
  std::vector<Mapping> files;
  const auto map = mappings.lock();
  for (const auto& [start, mapping] : *map) {
    if (files.empty() || files.back().header != mapping.header) files.push_back(mapping);
  }
  return files;
}

int unseen_objects() {
  std::vector<uintptr_t> starts;
  any_loaded([&](uintptr_t base, Segments segments) {
    const auto first = std::ranges::find(segments, PT_LOAD, &Elf64_Phdr::p_type);
    if (first != segments.end()) starts.push_back(base + first->p_vaddr);
    return false;
  });
  return static_cast<int>(std::ranges::count_if(starts, [](uintptr_t start) { return !file_at(start); }));
}

void add_mappings(const elf::Loaded& object, const std::string& name) {
  const std::string lasting = lasting_name(name);
  const Fingerprint fingerprint = fingerprint_of(object);
  const auto map = mappings.lock();
  for (const Elf64_Phdr& segment : object.segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_R) == 0) continue;
    const uintptr_t start = object.base() + segment.p_vaddr;
    (*map)[start] = {lasting, start + segment.p_memsz, object.start(), object.base(), fingerprint};
  }
}

void remove_mappings(uintptr_t start, uintptr_t end) {
  const auto map = mappings.lock();
  map->erase(map->lower_bound(start), map->lower_bound(end));
}

}  // namespace gpushim::loader
