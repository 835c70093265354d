#include "preload/images/handed_over.h"

#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "base/memory.h"
#include "formats/elf/file.h"
#include "formats/image/cubin.h"
#include "formats/image/fatbin.h"
#include "formats/image/library.h"
#include "formats/image/toolkit.h"
#include "model/images/builder.h"
#include "preload/caller.h"

namespace gpushim::guards {
namespace {

constexpr uint64_t max_image_size = uint64_t{1} << 32;
constexpr size_t start_of_text = size_t{1} << 20;
constexpr size_t max_linked_inputs = 4096;

Bytes bytes_at(uintptr_t address, uint64_t size) {
  // Probing faults every page in. Inside a loaded file the segment's end is known, and only headers get touched.
  if (const auto mapping = loader::live_file_at(address)) {
    return {pointer_to<const char>(address), std::min<uint64_t>(size, mapping->end - address)};
  }
  return sys::readable(pointer_to<void>(address), std::min(size, max_image_size));
}

Bytes text_at(uintptr_t address, Text wanted) {
  const size_t enough = wanted == Text::whole ? max_image_size : start_of_text;
  for (size_t size = getpagesize();; size *= 4) {
    const Bytes text = bytes_at(address, size);
    if (text.size() < size || size >= enough || text.find('\0') != Bytes::npos) return text;
  }
}

Bytes image_at(uintptr_t address, Text text) {
  const Bytes header = bytes_at(address, sizeof(Elf64_Ehdr));
  const auto size = elf::has_magic(header) ? image::cubin_size(header) : image::fatbin_size(header);
  return size ? bytes_at(address, *size) : text_at(address, text);
}

std::optional<image::Wrapper> wrapper_at(const void* data) {
  const auto wrapper = read_at<image::Wrapper>(bytes_at(address_of(data), sizeof(image::Wrapper)), 0);
  return wrapper && wrapper->magic == image::wrapper_magic ? wrapper : std::nullopt;
}

Given read_memory_image(const void* data, Text text) {
  const auto wrapper = wrapper_at(data);
  Given given{image_at(wrapper ? wrapper->fatbin : address_of(data), text), wrapper};
  given.image = image::parse(given.bytes);
  for (size_t i = 0; wrapper && wrapper->version == 2 && i < max_linked_inputs; ++i) {
    const auto input = read_at<uintptr_t>(bytes_at(wrapper->linked_from + i * sizeof(uintptr_t), sizeof(uintptr_t)), 0);
    if (input.value_or(0) == 0) break;
    for (const image::Entry& entry : image::parse(given.link_inputs.emplace_back(image_at(*input, text))).entries) {
      if (entry.kind == image::Kind::ptx) given.image.entries.push_back(entry);
    }
  }
  return given;
}

// The linker also takes objects and archives. The architectures of all their fatbins are put together.
image::Image parse_whole(Bytes bytes) {
  image::Image parsed = image::parse(bytes);
  if (parsed.format != image::Format::unknown || !(elf::has_magic(bytes) || bytes.starts_with("!<arch>\n")))
    return parsed;
  image::Library library;
  library.search(bytes);
  return library.all_entries().empty() ? parsed : image::Image{image::Format::fatbin, library.all_entries(), {}};
}

}  // namespace

void with_given(const driver::ImageLoad& load, Text text, const std::function<void(const Given&)>& use) {
  if (load.size != 0) {
    const Bytes bytes = bytes_at(address_of(load.data), load.size);
    return use({.bytes = bytes, .image = parse_whole(bytes)});
  }
  if (load.path == nullptr) return use(read_memory_image(load.data, text));
  const sys::CopiedFile file(load.path);
  use({.bytes = file.bytes(),
       .image = file.error() ? image::Image{image::Format::unknown, {}, file.error()} : parse_whole(file.bytes())});
}

HandedOver read_handed_over(const driver::Call& call, const driver::ImageLoad& load) {
  image::Image parsed;
  with_given(load, Text::start, [&](const Given& given) { parsed = given.image; });
  for (image::Entry& entry : parsed.entries) entry.payload = {};
  if (load.path != nullptr) return {{sys::real_path(load.path)}, Place::file, nullptr, std::move(parsed)};
  // With a shared runtime the caller is always libcudart, so the image's own address comes first.
  const auto wrapper = wrapper_at(load.data);
  if (auto holder = loader::live_file_at(wrapper ? wrapper->fatbin : address_of(load.data))) {
    return {std::move(*holder), Place::embedded, load.data, std::move(parsed)};
  }
  return {responsible_file(call.caller).value_or(loader::Mapping{}), Place::memory, nullptr, std::move(parsed)};
}

bool only_passed_through(const std::string& owner, Place place) {
  return place == Place::memory && rules::builder_of(owner, {}) != rules::Builder::nvidia;
}

void name_source(Finding& finding, const std::string& owner, Place place) {
  const bool only_passed = only_passed_through(owner, place);
  set_field(finding.details, {"file", only_passed ? Value() : Value(owner)});
  if (only_passed) set_field(finding.details, {"passed_by", owner});
  if (place == Place::memory)
    set_field(finding.details, {"where", cat("in memory, from where ", file_name(owner), " gave it to the driver")});
}

Insides look_inside(const driver::ImageLoad& load, const image::Unpack& unpack) {
  Insides insides;
  with_given(load, Text::start, [&](const Given& given) {
    image::Library library(unpack);
    library.add(given.image);
    image::Toolkits toolkits;
    toolkits.note(given.image);
    insides = {library.main_kernels(library.groups()), toolkits.oldest_cubin(unpack)};
  });
  return insides;
}

}  // namespace gpushim::guards
