// Reads the image that a load call was given. No length comes with it, and the driver may not have looked at it yet, so
// every byte is first proved readable.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "formats/image/fatbin.h"
#include "formats/image/image.h"
#include "model/findings/finding.h"
#include "preload/driver/events.h"
#include "preload/loader/address_map.h"

namespace gpushim::guards {

// What a call points to.
struct Given {
  Bytes bytes;  // a fatbin, a cubin or PTX; for the linker also an object or an archive
  std::optional<image::Wrapper> wrapper = {};
  std::vector<Bytes> link_inputs = {};
  image::Image image = {};  // of all these, as the driver chooses among them
};

// PTX in memory ends at a NUL, and its start is enough to judge it.
enum class Text { start, whole };

// The bytes are valid only inside `use`.
void with_given(const driver::ImageLoad& load, Text text, const std::function<void(const Given&)>& use);

enum class Place { embedded, memory, file };

struct HandedOver {
  // The file that holds the image. For one in memory, the file whose code passed it.
  loader::Mapping owner;
  Place place;
  const void* data;    // what the call was given, for an embedded image only
  image::Image image;  // without payloads, which the host may free
};

HandedOver read_handed_over(const driver::Call& call, const driver::ImageLoad& load);

// An image in memory was made or read at run time. The file that gave it to the driver, such as ctypes, libjulia or
// XLA's plug-in, is not its source. Only NVIDIA's libraries are known to unpack images of their own.
bool only_passed_through(const std::string& owner, Place place);
// Sets the detail `file`, or `passed_by` in its place.
void name_source(Finding& finding, const std::string& owner, Place place);

// What only an image's payloads tell.
struct Insides {
  std::vector<std::string> kernels;          // the symbols of the main ones
  std::optional<image::Version> built_with;  // its cubins
};

// `unpack` may be empty.
Insides look_inside(const driver::ImageLoad& load, const image::Unpack& unpack);

}  // namespace gpushim::guards
