// A shared library on disk, and how the dynamic loader came to choose it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "elf/linkage.h"
#include "system/files.h"

namespace gpushim::sys {

class LibraryFile {
 public:
  explicit LibraryFile(std::string path) : path_(std::move(path)), mapped_(path_), linkage_(mapped_.bytes()) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const Error& error() const { return mapped_.error() ? mapped_.error() : linkage_.file().error(); }
  [[nodiscard]] Bytes bytes() const { return mapped_.bytes(); }
  [[nodiscard]] const elf::Linkage& linkage() const { return linkage_; }
  // Its run path, with $ORIGIN and links resolved.
  [[nodiscard]] std::vector<std::string> run_directories() const;

 private:
  std::string path_;
  MappedFile mapped_;
  elf::Linkage linkage_;
};

// The directory that holds `path`, with links resolved. The file's own link is not followed.
std::string home_of(std::string_view path);

struct Route {
  std::string variable;  // LD_PRELOAD or LD_LIBRARY_PATH; empty for any other way
  std::string entry;     // of the variable, as the user wrote it
  std::string text;      // such as "LD_LIBRARY_PATH entry /opt/lib"
};

// The setting that leads to `path`, which the loader chose for a process that also holds `others`.
Route route_to(const std::string& path, std::span<const std::string> others);

}  // namespace gpushim::sys
