#include "packages/real_disk.h"

#include "packages/wheels.h"

namespace gpushim::sys {
namespace {

bool wants_executable_stack(const LibraryFile& file) {
  const Elf64_Ehdr& header = file.linkage().file().header();
  for (size_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = read_at<Elf64_Phdr>(file.bytes(), header.e_phoff + index * sizeof(Elf64_Phdr));
    if (!segment) return false;
    if (segment->p_type == PT_GNU_STACK) return (segment->p_flags & PF_X) != 0;
  }
  return header.e_machine == EM_X86_64;  // the default there, for a file without PT_GNU_STACK
}

}  // namespace

RealDisk::Opened::Opened(const std::string& path)
    : file(path),
      facts{.is_readable = !file.error(),
            .size = file.bytes().size(),
            .build_id = file.linkage().build_id(),
            .needed = file.linkage().needed(),
            .versions = file.linkage().defined_versions(),
            .needed_versions = file.linkage().needed_versions(),
            .run_directories = file.run_directories(),
            .tls_bytes = file.linkage().tls_bytes(),
            .wants_static_tls = file.linkage().wants_static_tls(),
            .wants_executable_stack = wants_executable_stack(file)} {}

bool RealDisk::holds_string(const std::string& path, std::string_view text) const {
  constexpr size_t max_searched_bytes = 8 << 20;
  const elf::File& file = opened(path).file.linkage().file();
  const elf::File::Section* section = file.find(".rodata");
  const Bytes constants = section != nullptr ? file.contents(*section).value_or(Bytes()) : Bytes();
  return constants.size() <= max_searched_bytes && contains(constants, cat(text, '\0'));
}

std::vector<Wheel> RealDisk::wheels_listing(const std::string& path) const {
  std::vector<Wheel> wheels;
  for (const Claim& claim : claims_on(path)) wheels.push_back(claim.wheel);
  return wheels;
}

std::optional<SharedFile> RealDisk::as_shared_file(const std::string& path) const {
  return settle_claims(path, claims_on(path));
}

std::optional<DeletedFile> RealDisk::find_deleted(std::string_view name, const std::string& near) const {
  // `pip install --target` records wrong paths for the files that belong outside the site.
  const auto is_it = [&](std::string_view listed) { return file_name(listed) == name && !listed.starts_with("../"); };
  for (const std::string& site : search.sites_for(near)) {
    for (const auto& [path, claims] : claims_in(site, is_it)) {
      if (!exists(path)) return DeletedFile{path, claims[0].wheel};
    }
  }
  return std::nullopt;
}

}  // namespace gpushim::sys
