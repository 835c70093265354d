#include "packages/library_file.h"

#include <link.h>

#include <algorithm>

#include "base/environment.h"
#include "base/text.h"
#include "model/allocators.h"
#include "model/cxx_runtime.h"

namespace gpushim::sys {
namespace {

Route through(const char* variable, std::string_view entry) {
  return {variable, std::string(entry), cat(variable, " entry ", entry)};
}

// Nothing unless the file exports it.
std::optional<Elf64_Sym> exported(const elf::File& file, std::string_view name) {
  const elf::File::Section* table = file.find(".dynsym");
  if (table == nullptr) return std::nullopt;
  const Bytes rows = file.contents(*table).value_or(Bytes()), names = file.linked(*table);
  for (size_t at = 0; const auto symbol = read_at<Elf64_Sym>(rows, at); at += sizeof(Elf64_Sym)) {
    if (symbol->st_shndx != SHN_UNDEF && string_at(names, symbol->st_name) == name) return symbol;
  }
  return std::nullopt;
}

Bytes code_of(const elf::File& file, std::string_view function) {
  const auto symbol = exported(file, function);
  if (!symbol || symbol->st_shndx >= file.sections().size()) return {};
  const elf::File::Section& section = file.sections()[symbol->st_shndx];
  const Bytes code = file.contents(section).value_or(Bytes());
  return code.substr(std::min<uint64_t>(symbol->st_value - section.header.sh_addr, code.size()));
}

std::optional<uint32_t> constant_in_x86_64(Bytes code) {
  take_prefix(code, "\xf3\x0f\x1e\xfa");                                                  // endbr64
  const bool has_frame = take_prefix(code, "\x55\x48\x89\xe5");                           // push %rbp; mov %rsp,%rbp
  if (!take_prefix(code, "\xb8") || code.size() < sizeof(uint32_t)) return std::nullopt;  // mov $NUMBER,%eax
  const bool returns = code.substr(sizeof(uint32_t)).starts_with(has_frame ? "\x5d\xc3" : "\xc3");
  return returns ? read_at<uint32_t>(code, 0) : std::nullopt;
}

}  // namespace

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* object, size_t /*size*/, void* list) {
    const std::string_view name = object->dlpi_name;
    if (name.find('/') != std::string_view::npos) static_cast<decltype(paths)*>(list)->push_back(tidy(name));
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

bool LibraryFile::defines(std::string_view symbol) const { return std::ranges::count(linkage_.exports(), symbol) != 0; }

std::optional<uint32_t> LibraryFile::constant_returned_by(std::string_view function) const {
  return machine() == EM_X86_64 ? constant_in_x86_64(code_of(linkage_.file(), function)) : std::nullopt;
}

bool LibraryFile::exports_libstdcxx() const {
  if (file_name(path_).starts_with("libstdc++") || !exported(linkage_.file(), cxx_runtime::mark_of_copy)) return false;
  const auto facet = exported(linkage_.file(), cxx_runtime::unique_facet);
  return facet && ELF64_ST_BIND(facet->st_info) == STB_GNU_UNIQUE;
}

bool LibraryFile::is_for_this_processor() const {
#ifdef __x86_64__
  return machine() == EM_X86_64;
#else
  return machine() == EM_AARCH64;
#endif
}

std::string_view LibraryFile::allocator() const {
  return defines("malloc") ? identify_allocator([&](std::string_view symbol) { return defines(symbol); }) : "";
}

std::vector<std::string> LibraryFile::run_directories() const {
  std::vector<std::string> directories;
  for (const std::string_view written : linkage_.run_path()) {
    std::string entry(written);
    for (const std::string_view origin : {"$ORIGIN", "${ORIGIN}"}) {
      if (entry.starts_with(origin)) entry.replace(0, origin.size(), home_of(path_));
    }
    directories.push_back(real_path(entry));
  }
  return directories;
}

Route route_to(const std::string& path, std::span<const std::string> others) {
  for (const std::string_view entry : split(environment("LD_PRELOAD"), " :")) {
    if (entry == file_name(path) || real_path(std::string(entry)) == real_path(path)) {
      return through("LD_PRELOAD", entry);
    }
  }
  const std::string home = home_of(path);
  for (const std::string_view entry : split(environment("LD_LIBRARY_PATH"), ":;")) {
    if (real_path(std::string(entry)) == home) return through("LD_LIBRARY_PATH", entry);
  }
  for (const std::string& other : others) {
    const LibraryFile file(other);
    const bool links_it = std::ranges::count(file.linkage().needed(), file_name(path)) != 0;
    if (links_it && std::ranges::count(file.run_directories(), home) != 0) {
      return {"", "", cat("the run path of ", file_name(other))};
    }
  }
  return {"", "", "the system's library directories, or an earlier load by path"};
}

}  // namespace gpushim::sys
