#include "preload/loader/object_files.h"

namespace gpushim::loader {

std::unique_ptr<sys::MappedFile> open_original(const Mapping& mapping, sys::OpenFiles* to_avoid) {
  const std::string path = mapping.path_to_open();
  if (path.empty()) return nullptr;
  auto file = std::make_unique<sys::MappedFile>(path, to_avoid);
  return !file->error() && mapping.fingerprint.matches(file->bytes()) ? std::move(file) : nullptr;
}

std::vector<std::string> original_paths() {
  sys::OpenFiles hosts_files;
  std::vector<std::string> paths;
  std::vector<uintptr_t> headers;
  any_loaded([&](uintptr_t base, Segments segments) {
    headers.push_back(elf::Loaded(base, segments).start());
    return false;
  });
  for (const uintptr_t header : headers) {
    const auto mapping = file_at(header);
    if (!mapping) continue;
    const std::string path = mapping->path();
    // By path: the mapping itself would open the executable as /proc/self/exe, which works even once it is deleted.
    if (open_original({path, 0, 0, 0, mapping->fingerprint}, &hosts_files)) paths.push_back(path);
  }
  return paths;
}

}  // namespace gpushim::loader
