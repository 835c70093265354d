// What one file holds, whatever its kind. It is only ever read.
#pragma once

#include "formats/elf/linkage.h"
#include "formats/image/library.h"
#include "formats/image/toolkit.h"
#include "formats/image/unpack.h"
#include "model/nvidia_libraries.h"

namespace gpushim::scan {

enum class FileKind : uint8_t {
  foreign,
  harmless,  // not code either, but valid, and often named like a library
  package,   // Debian's, which starts as an archive does
  binary,    // a library, program or object
  archive,
  image,
};

// Cheaper ways to the bytes of a mapped file. Either may be empty.
struct Access {
  image::Peek peek;
  std::function<void(Bytes)> release;  // called with bytes that have been read, to free their pages
};

class Contents {
 public:
  // Telling PTX from other text reads all of it, so the caller says whether to try. `bytes` must outlive this.
  Contents(Bytes bytes, bool may_be_ptx, const Access& access = {});
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;

  FileKind kind = FileKind::foreign;
  std::string what_else;  // of a foreign or harmless file
  sys::Unpacker unpacker;
  image::Library library;
  std::vector<std::string_view> run_path;
  std::vector<std::string_view> needed;  // the libraries that it links
  bool calls_nvrtc = false;              // many link it and never call it
  // The NVRTC that it links, if it takes only PTX from that and so leaves the rest to the driver.
  std::string_view ptx_source;

  // The release of CUDA that made its device code.
  [[nodiscard]] std::optional<image::Version> built_with() const;
  // The major version of the CUDA runtime that it links, or is.
  [[nodiscard]] std::optional<int> runtime() const { return runtime_; }

 private:
  image::Library::Watch noting_toolkits();
  void read_binary(Bytes bytes);
  void note_use_of_nvrtc(const elf::Linkage& linkage);
  void read_archive(Bytes bytes);
  void search(const elf::File& file, Bytes bytes);

  image::Peek peek_;
  std::function<void(Bytes)> release_;
  std::optional<int> runtime_;  // by the names of shared libraries
  // Only of fatbins in nvcc's sections: a library that keeps its own elsewhere may have a set for each release.
  image::Toolkits toolkits_;
};

// The release of a ptxas or an NVRTC, from the banner among its strings.
std::optional<image::Version> release_of_compiler(Bytes bytes);

}  // namespace gpushim::scan
