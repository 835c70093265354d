// Finds the files that a scan looks at.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "base/files.h"
#include "commands/scan/changing_files.h"
#include "formats/zip.h"

namespace gpushim::scan {

struct Wheel {
  explicit Wheel(const std::string& path) : stamp(stamp_of(path)), file(path) {}

  Stamp stamp;
  sys::MappedFile file;
  std::vector<ZipMember> members;
  std::optional<std::string> package;
};

struct Input {
  std::string path;         // as the user knows it; a wheel's member has the wheel's path before its name
  std::string root;         // the argument that led to it
  Error failure = {};       // why there are no bytes
  bool is_regular = false;  // known to be a regular file
  std::shared_ptr<const Wheel> wheel = {};
  const ZipMember* member = nullptr;

  [[nodiscard]] bool is_named() const { return path == root; }
  // CUDA C++, which is never opened. walk() gives at most one for each directory.
  [[nodiscard]] bool is_source() const { return !is_named() && path.ends_with(".cu"); }
  // Its name says that it holds machine code.
  [[nodiscard]] bool promises_code() const;
  // Its name says that it is source, text or a picture.
  [[nodiscard]] bool rules_out_code() const;
  // Its name says that it is an archive, and of a kind that is not opened.
  [[nodiscard]] bool is_closed_archive() const;
};

// Visits each file once, and a wheel's members in its place. Links are followed last, so that a file is reported under
// its own name if possible. A root that does not exist throws UsageError. Zip files and eggs are opened only if they
// are named, or with `opens_all_zips`: in a directory most are data, and may be huge.
void walk(std::span<const std::string> roots, bool opens_all_zips, const std::function<void(Input)>& visit);

}  // namespace gpushim::scan
