#include "preload/locate/owners.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "base/shared.h"
#include "formats/image/unpack.h"
#include "preload/driver/devices.h"
#include "preload/images/loaded_code.h"

namespace gpushim::guards {
namespace {

constexpr size_t max_noted_images = 1 << 16;
constexpr size_t max_noted_kernels = 1 << 20;
constexpr uint64_t max_searched_payload = 512 << 20;

// An image inside a library stays where it is, so it is opened only after a fault. Any other may be freed as soon as it
// is loaded, so hashes of its kernels' symbols are kept.
struct Origins {
  std::map<const void*, loader::Mapping> embedded;
  std::map<std::pair<std::string, Place>, std::pair<loader::Mapping, std::unordered_set<size_t>>> others;
  size_t kernels = 0;
};

constinit Shared<Origins> origins;

// An image's entries have the same kernels, unless they depend on the architecture. So the one nearest to each GPU is
// enough.
std::set<const image::Entry*> telling_entries(const image::Image& content) {
  std::set<const image::Entry*> chosen;
  std::vector<driver::Device> devices = driver::known_devices();
  if (devices.empty()) devices.push_back({.arch = INT32_MAX, .uuid = "", .name = ""});
  for (const driver::Device& device : devices) {
    const auto merit = [&](const image::Entry& entry) {
      const bool is_cubin = entry.kind == image::Kind::cubin;
      return std::tuple(is_cubin || entry.kind == image::Kind::ptx, entry.arch <= device.arch, entry.arch, is_cubin);
    };
    if (!content.entries.empty()) chosen.insert(&*std::ranges::max_element(content.entries, {}, merit));
  }
  return chosen;
}

void add_kernel_hashes(const image::Entry& entry, const image::Unpack& unpack, std::vector<size_t>& hashes) {
  const auto code = image::code_of(entry, unpack);
  const auto names = code ? image::kernel_names(entry.kind, *code, max_noted_kernels) : std::nullopt;
  if (!names) return;
  for (const std::string_view name : *names) hashes.push_back(std::hash<std::string_view>()(name));
}

std::vector<size_t> kernel_hashes(const driver::ImageLoad& load, const image::Unpack& unpack) {
  std::vector<size_t> hashes;
  with_given(load, Text::whole, [&](const Given& given) {
    for (const image::Entry* entry : telling_entries(given.image)) add_kernel_hashes(*entry, unpack, hashes);
  });
  return hashes;
}

// Empty once `file` is closed. Unpacking calls the loader, so it is done on copies, after the file is let go.
std::vector<size_t> embedded_kernel_hashes(const void* data, const loader::Mapping& file, const image::Unpack& unpack) {
  std::vector<std::pair<image::Entry, std::string>> packed;
  const auto copy_for_later = [&](const image::Entry& entry) -> std::optional<Bytes> {
    if (entry.unpacked_size <= max_searched_payload) packed.emplace_back(entry, entry.payload);
    return std::nullopt;
  };
  std::vector<size_t> hashes;
  loader::while_loaded(file, [&](loader::Segments /*segments*/) {
    const auto now_there = loader::file_at(file.header);
    const bool is_same = now_there && now_there->fingerprint == file.fingerprint;
    if (is_same) hashes = kernel_hashes({data, nullptr, nullptr, 0}, copy_for_later);
    return is_same;
  });
  for (auto& [entry, copy] : packed) {
    entry.payload = copy;
    add_kernel_hashes(entry, unpack, hashes);
  }
  return hashes;
}

}  // namespace

void note_image_owner(const driver::Call& call, const driver::ImageLoad& load) {
  const HandedOver what = read_handed_over(call, load);
  // Code that is generated into a static buffer is at a library's address too, but only nvcc wraps its fatbins.
  bool is_lasting = false;
  if (what.place == Place::embedded) {
    with_given(load, Text::start,
               [&](const Given& given) { is_lasting = given.wrapper || given.image.format == image::Format::fatbin; });
  }
  if (is_lasting) {
    if (const auto state = origins.lock(); state->embedded.size() < max_noted_images) {
      state->embedded[load.data] = what.owner;
    }
    return;
  }
  CautiousUnpacker unpacker;
  const std::vector<size_t> hashes = kernel_hashes(load, unpacker.as_function());
  const auto state = origins.lock();
  if (hashes.empty() || state->kernels >= max_noted_kernels || state->others.size() >= max_noted_images) return;
  auto& [owner, known] = state->others[{what.owner.name, what.place}];
  owner = what.owner;
  for (const size_t hash : hashes) state->kernels += known.insert(hash).second ? 1 : 0;
}

std::vector<KernelOwner> owners_of_kernel(const std::string& symbol) {
  const size_t wanted = std::hash<std::string_view>()(symbol);
  const Origins known = *origins.lock();
  std::set<KernelOwner> owners;
  for (const auto& [key, kernels] : known.others) {
    if (kernels.second.contains(wanted)) owners.insert({kernels.first.path(), key.second});
  }
  sys::Unpacker unpacker(nullptr, max_searched_payload);
  std::set<uintptr_t> found_in;
  for (const auto& [data, file] : known.embedded) {
    if (found_in.contains(file.header)) continue;
    if (std::ranges::count(embedded_kernel_hashes(data, file, unpacker.as_function()), wanted) == 0) continue;
    found_in.insert(file.header);
    owners.insert({file.path(), Place::embedded});
  }
  return {owners.begin(), owners.end()};
}

}  // namespace gpushim::guards
