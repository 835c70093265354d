// Which CUDA release built a file's device code. A driver of an earlier major version takes neither that release's
// cubins nor its runtime, which leaves no mark in the headers of a file that links it statically.
//
//   PTX:                  its ISA version, in the fatbin's header.
//   cubin, ABI version 7: e_version, which is 120 for CUDA 12.0.
//   cubin, ABI version 8: the same number, 4 bytes into the data of .note.nv.cuinfo. CUDA 12.8 has no such note.
#pragma once

#include <optional>

#include "image/image.h"

namespace gpushim::scan {

// It points into the images' bytes, so those must outlive it.
class Toolkits {
 public:
  void note(const image::Image& image);

  // The major version that linked code needs: a runtime is at least as new as each object linked with it.
  [[nodiscard]] std::optional<int> newest() const;
  // The same for an image that is loaded by itself, of which the driver takes one entry. PTX has its own verdict.
  [[nodiscard]] std::optional<int> oldest_cubin() const;

 private:
  [[nodiscard]] std::vector<int> of_cubins() const;

  std::optional<image::Version> newest_isa_;
  std::vector<image::Entry> smallest_cubins_;  // in order of size
};

}  // namespace gpushim::scan
