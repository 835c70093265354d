// Which GPU code a working program may do without. Every guard and command takes its answer from here.
//
// Two in five of the fatbins in NVIDIA's own libraries have nothing for a GPU on which those libraries work, and no
// percentage tells a healthy library from a broken one. So a fatbin that does not fit counts against its library unless
// others of the library run, and:
//
//   - it has only `a` and `f` images;
//   - the library dispatches: it has four or more sets of architectures, and no GPU runs them all;
//   - it is for newer GPUs alone, and a fatbin that does run is for those as well; or
//   - most of its kernels have an architecture in their names.
//
// One whose PTX would fit but is too new for the driver is optional only if the library dispatches and the fatbin has
// plain cubins for newer GPUs, which shows that this one was left out on purpose. One that would fit, but is in a form
// that the driver cannot read, is never optional.
//
// Fatbins for newer GPUs are extras only while they are not nearly all of the library: see limit_extras().
#pragma once

#include <set>

#include "formats/image/library.h"
#include "model/findings/finding.h"
#include "model/images/verdict.h"

namespace gpushim::rules {

std::set<int> archs_of(const image::Image& image);

// The rule above, for one library on one GPU.
class OptionalFatbins {
 public:
  // `groups` are those that count, and `running` are those of them that run.
  OptionalFatbins(const image::Library& library, int arch, std::vector<const image::Group*> groups,
                  const std::vector<const image::Group*>& running);

  // Withdraws the excuse "for newer GPUs" if such code dwarfs what runs. What runs is then a helper, such as a piece of
  // cuSOLVER that was linked in, and the library has dropped this GPU.
  void limit_extras();

  // `group` is null for an image from outside the library's sections. Nothing when only unpacking could tell.
  [[nodiscard]] std::optional<bool> includes(const image::Image& image, image::Fit fit,
                                             const image::Group* group) const;
  [[nodiscard]] bool dispatches() const;

 private:
  [[nodiscard]] bool is_for_newer_gpus(const image::Image& image) const;

  const image::Library& library_;
  int arch_;
  std::vector<const image::Group*> groups_;
  std::vector<std::set<int>> running_;
  uint64_t running_size_ = 0;
  bool allows_extras_ = true;
  mutable std::optional<bool> dispatches_;
};

// What a program can be expected to make of the driver's refusal of one image.
enum class Need { optional, needed, unknown };

// NCCL's start-up asks for kernels that only newer GPUs have, and carries on without them. Under eager loading the
// runtime asks for every fatbin of every library. `library` is null when it could not be read.
Need need_of_refused(const image::Image& refused, const image::Library* library, const image::Target& target);
// Whether that is worth asking of an image that a program made, or read from a file, and which is in no library.
bool may_be_probe(const image::Image& refused);

// A library that has nothing for a GPU, and only `a` and `f` images, is one that packages call on those GPUs alone.
bool is_side_library(const std::vector<image::Entry>& kernels, image::Fit fit);
// LTO-IR is linked before it is loaded, so a file of nothing else fails only if it is loaded as it is.
bool is_link_input_only(const image::Library& library);

}  // namespace gpushim::rules
