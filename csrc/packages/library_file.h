// A shared library on disk, and how the dynamic loader came to choose it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "formats/elf/linkage.h"
#include "model/route.h"

namespace gpushim::sys {

class LibraryFile {
 public:
  explicit LibraryFile(std::string path) : path_(std::move(path)), mapped_(path_), linkage_(mapped_.bytes()) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const Error& error() const { return mapped_.error() ? mapped_.error() : linkage_.file().error(); }
  [[nodiscard]] Bytes bytes() const { return mapped_.bytes(); }
  [[nodiscard]] const elf::Linkage& linkage() const { return linkage_; }
  [[nodiscard]] bool defines(std::string_view symbol) const;
  // Read from the function's code, which is not run. Nothing if it does more than return a number.
  [[nodiscard]] std::optional<uint32_t> constant_returned_by(std::string_view function) const;
  // Whether it has a static libstdc++ that would serve the whole process, if it were loaded first.
  [[nodiscard]] bool exports_libstdcxx() const;
  // 0 if it is not an ELF file.
  [[nodiscard]] int machine() const { return linkage_.file().header().e_machine; }
  [[nodiscard]] bool is_for_this_processor() const;
  // Empty unless it is an allocator that gpushim knows.
  [[nodiscard]] std::string_view allocator() const;
  // Its run path, with $ORIGIN and links resolved.
  [[nodiscard]] std::vector<std::string> run_directories() const;

 private:
  std::string path_;
  MappedFile mapped_;
  elf::Linkage linkage_;
};

// This process's libraries in their order of loading, without the executable. It takes the loader's lock.
std::vector<std::string> loaded_libraries();

// The setting that leads to `path`, which the loader chose for a process that also holds `others`.
Route route_to(const std::string& path, std::span<const std::string> others);

}  // namespace gpushim::sys
