#include "preload/images/loaded_code.h"

#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "base/memory.h"
#include "base/stack.h"
#include "formats/elf/linkage.h"
#include "preload/loader/load_hook.h"
#include "preload/loader/object_files.h"

namespace gpushim::guards {
namespace {

constexpr size_t max_searched = 64 << 20;  // of one segment
constexpr size_t max_compared = 4096;

// Two builds without a build ID can have the same layout, and differ only in their architecture.
bool has_same_code(const loader::Mapping& mapping, const elf::File& file) {
  const auto* section = file.find(".nv_fatbin");
  if (section == nullptr || (section->header.sh_flags & SHF_ALLOC) == 0) return true;
  const Bytes on_disk = file.contents(*section).value_or(Bytes()).substr(0, max_compared);
  return loader::while_loaded(mapping, [&](loader::Segments /*segments*/) {
    return sys::readable(pointer_to<void>(mapping.base + section->header.sh_addr), on_disk.size()) == on_disk;
  });
}

// A loaded library's memory. Every page is probed: one whose file was deleted from a network file system would fault.
class Memory {
 public:
  Memory(uintptr_t base, loader::Segments segments) : base_(base), segments_(segments) {}

  // Calls `visit` with each segment that has the flag PF_W, or each that lacks it. Returns false if one cannot be read.
  [[nodiscard]] bool for_segments(bool writable, const std::function<void(Bytes)>& visit) const {
    return std::ranges::all_of(segments_, [&](const Elf64_Phdr& segment) {
      if (segment.p_type != PT_LOAD || ((segment.p_flags & PF_W) != 0) != writable) return true;
      const Bytes bytes = segment.p_filesz <= max_searched ? at(base_ + segment.p_vaddr, segment.p_filesz) : Bytes();
      if (bytes.size() == segment.p_filesz) visit(bytes);
      return bytes.size() == segment.p_filesz;
    });
  }

  // Empty when `address` is not in this library.
  [[nodiscard]] Bytes at(uintptr_t address, uint64_t size) const {
    for (const Elf64_Phdr& segment : segments_) {
      const uint64_t offset = address - (base_ + segment.p_vaddr);
      if (segment.p_type != PT_LOAD || offset >= segment.p_memsz) continue;
      return sys::readable(pointer_to<void>(address), std::min(size, segment.p_memsz - offset));
    }
    return {};
  }

  [[nodiscard]] std::optional<uint64_t> fatbin_size_at(uintptr_t address) const {
    return image::fatbin_size(at(address, image::fatbin_header_size));
  }

 private:
  uintptr_t base_;
  loader::Segments segments_;
};

struct Fatbins {
  std::set<uintptr_t> all;
  std::set<uintptr_t> link_inputs;
};

// nvcc puts a wrapper for each fatbin among the writable data.
void find_wrappers(const Memory& memory, Bytes data, Fatbins& found) {
  for (size_t at = -address_of(data.data()) % alignof(image::Wrapper);
       const auto wrapper = read_at<image::Wrapper>(data, at); at += alignof(image::Wrapper)) {
    if (wrapper->magic != image::wrapper_magic || !memory.fatbin_size_at(wrapper->fatbin)) continue;
    found.all.insert(wrapper->fatbin);
    for (uintptr_t entry = wrapper->linked_from; wrapper->version == 2; entry += sizeof entry) {
      const auto input = read_at<uintptr_t>(memory.at(entry, sizeof entry), 0);
      if (!input || !memory.fatbin_size_at(*input)) break;
      found.all.insert(*input);
      found.link_inputs.insert(*input);
    }
  }
}

// Not Library::search(): a host's AddressSanitizer would report memmem for crossing the gaps between its variables.
void find_fatbins(Bytes data, Fatbins& found) {
  const auto signature = read_at<uint64_t>(image::fatbin_signature, 0);
  for (size_t at = -address_of(data.data()) % sizeof(uint64_t); const auto word = read_at<uint64_t>(data, at);
       at += sizeof(uint64_t)) {
    // Code that reads or writes fatbins holds the signature too.
    if (word == signature && !image::parse_fatbin(data.substr(at)).error) found.all.insert(address_of(&data[at]));
  }
}

bool read_memory(const Memory& memory, rules::Builder builder, const image::Library::Watch& watch, const UseCode& use) {
  Fatbins found;
  if (!memory.for_segments(true, [&](Bytes data) { find_wrappers(memory, data, found); })) return false;
  // A library that uses the driver directly has no wrappers.
  if (found.all.empty() && !memory.for_segments(false, [&](Bytes data) { find_fatbins(data, found); })) {
    return false;
  }
  image::Library library;
  if (!found.link_inputs.empty()) library.note_device_linked();
  const bool in_full = std::ranges::all_of(found.all, [&](uintptr_t fatbin) {
    const Bytes bytes = memory.at(fatbin, memory.fatbin_size_at(fatbin).value_or(0));
    return library.read_fatbins(bytes, watch, found.link_inputs.contains(fatbin));
  });
  if (library.damage()) return false;
  use({library, in_full, builder});
  return true;
}

}  // namespace

Source read_loaded_code(const loader::Mapping& mapping, sys::OpenFiles* hosts_files, const image::Library::Watch& watch,
                        const UseCode& use, const image::Unpack& unpack) {
  if (const auto mapped = loader::open_original(mapping, hosts_files)) {
    // Or each header would bring its neighbourhood in from the disk.
    madvise(const_cast<char*>(mapped->bytes().data()), mapped->bytes().size(), MADV_RANDOM);
    const elf::Linkage linkage(mapped->bytes());
    const elf::File& file = linkage.file();
    if (hosts_files == nullptr || has_same_code(mapping, file)) {
      image::Library library(unpack);
      const bool in_full = library.read_sections(file, watch);
      const bool has_code = !library.groups().empty();
      use({library, in_full, has_code ? rules::builder_of(mapping.name, linkage.needed()) : rules::Builder::other});
      return Source::file;
    }
  }
  const bool read = mapping.header != 0 && loader::while_loaded(mapping, [&](loader::Segments segments) {
                      return read_memory({mapping.base, segments}, rules::builder_of(mapping.name, {}), watch, use);
                    });
  return read ? Source::memory : Source::none;
}

image::Unpack CautiousUnpacker::as_function() {
  return [this](const image::Entry& entry) {
    std::optional<Bytes> payload;
    if (!loader::other_thread_loaded_within(std::chrono::minutes(1)))
      on_large_stack([&] { payload = unpacker_.unpack(entry); });
    return payload;
  };
}

}  // namespace gpushim::guards
