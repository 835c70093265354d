// Which CUDA release built a file's device code. A driver of an earlier major version takes neither that release's
// cubins nor its runtime, which leaves no mark in the headers of a file that links it statically.
//
//   PTX:                  its ISA version, in the fatbin's header.
//   cubin, ABI version 7: e_version, which is 120 for CUDA 12.0.
//   cubin, ABI version 8: the same number, 4 bytes into the data of .note.nv.cuinfo. CUDA 12.8 has no such note.
//
// Only the smallest cubins are opened, to bound the cost. A file that gives no evidence passes with any driver: one
// whose static runtime was linked without nvcc, or one without PTX whose cubins are all obfuscated or too large.
#pragma once

#include <optional>

#include "formats/image/image.h"

namespace gpushim::image {

// It points into the images' bytes, so those must outlive it.
class Toolkits {
 public:
  void note(const Image& image);

  // The release that linked code needs: a runtime is at least as new as each object linked with it.
  [[nodiscard]] std::optional<Version> newest(const Unpack& unpack) const;
  // The same for an image that is loaded by itself, from which the driver picks one entry. PTX is judged separately.
  [[nodiscard]] std::optional<Version> oldest_cubin(const Unpack& unpack) const;

 private:
  [[nodiscard]] std::vector<Version> of_cubins(const Unpack& unpack) const;

  std::optional<Version> newest_isa_;
  std::vector<Entry> smallest_cubins_;  // in order of size
};

}  // namespace gpushim::image
