#include "formats/image/library.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "base/text.h"
#include "formats/image/fatbin.h"
#include "formats/image/kernel_name.h"
#include "formats/image/releases.h"

namespace gpushim::image {
namespace {

constexpr size_t max_groups = 512;
constexpr size_t max_distinct_entries = 256;
constexpr size_t max_samples = 16;
constexpr size_t max_main_kernels = 3, max_counted_kernels = 256;
constexpr int max_false_signatures = 256;
// The linker pads between its inputs, by a few bytes. A whole block of zeros is what a crash leaves of a file.
constexpr size_t max_padding = 4095;

// Linking through nvcc adds a fatbin without kernels, and so does a .cu file of host code. Their cubins are smaller.
constexpr uint64_t likely_kernels_cubin = 16 << 10;
// PTX with nothing in it is its three directives.
constexpr uint64_t surely_code_ptx = 128;

// The entry that is cheapest to open, or null.
const Entry* sample_of(const Image& image) {
  const auto cost = [](const Entry& entry) {
    return std::tuple(entry.kind == Kind::lto, entry.kind > Kind::lto, entry.packing == Packing::obfuscated,
                      entry.packing != Packing::none, entry.kind, entry.unpacked_size);
  };
  const auto best = std::ranges::min_element(image.entries, {}, cost);
  return best == image.entries.end() || best->kind == Kind::lto ? nullptr : &*best;
}

uint64_t largest(const Image& image, Kind kind) {
  uint64_t size = 0;
  for (const Entry& entry : image.entries) size = std::max(size, entry.kind == kind ? entry.code_size() : 0);
  return size;
}

bool has_linked_wrapper(Bytes wrappers) {
  for (size_t at = 0; const auto wrapper = read_at<Wrapper>(wrappers, at); at += sizeof(Wrapper)) {
    if (wrapper->magic == wrapper_magic && wrapper->version == 2) return true;
  }
  return false;
}

}  // namespace

std::optional<std::vector<std::string_view>> Library::kernels_of(const Entry& entry, size_t limit) const {
  const auto code = code_of(entry, unpack_);
  return code ? kernel_names(entry.kind, *code, limit) : std::nullopt;
}

std::vector<std::string> Library::main_kernels(const std::vector<const Group*>& groups) const {
  std::map<std::string, std::pair<ptrdiff_t, std::string>> by_name;  // minus the count, and a symbol
  for (const Group* group : groups) {
    for (const Entry& sample : group->samples) {
      for (const auto symbol : kernels_of(sample, max_counted_kernels).value_or(std::vector<std::string_view>())) {
        const auto bounded = symbol.substr(0, max_symbol_size);
        --by_name.try_emplace(short_kernel_name(bounded), 0, bounded).first->second.first;
      }
    }
  }
  std::set<std::pair<ptrdiff_t, std::string>> ranked;
  for (auto& [name, counted] : by_name) ranked.insert(std::move(counted));
  std::vector<std::string> symbols;
  for (const auto& [count, symbol] : ranked) {
    if (symbols.size() < max_main_kernels) symbols.push_back(symbol);
  }
  return symbols;
}

void Library::drop_groups_without_kernels() {
  const auto is_hollow = [&](const Entry& sample) {
    const auto names = kernels_of(sample, 1);
    return names && names->empty();
  };
  for (auto place = groups_.begin(); place != groups_.end();) {
    auto& samples = place->second.samples;
    std::ranges::sort(samples, {}, &Entry::unpacked_size);
    const bool drop = !samples.empty() && place->second.unsampled == 0 && std::ranges::all_of(samples, is_hollow);
    place = drop ? groups_.erase(place) : std::next(place);
  }
}

std::optional<bool> Library::holds_kernels(const Image& image, const Entry& sample) const {
  const uint64_t cubin = largest(image, Kind::cubin);
  // Tile IR and later kinds cannot be opened, and nvcc emits them only for kernels.
  const bool has_closed_kind = largest(image, Kind::tile) != 0 || largest(image, Kind::unknown) != 0;
  if (cubin >= likely_kernels_cubin || has_closed_kind) return true;
  if (const auto names = kernels_of(sample, 1)) return !names->empty();
  // nvcc compresses all PTX, so a live process could otherwise never judge a library that has nothing else.
  if (cubin == 0 && largest(image, Kind::ptx) >= surely_code_ptx) return true;
  return std::nullopt;
}

const Group* Library::add(const Image& image, bool is_link_input) {
  if (image.error) note_damage(*image.error);
  std::pair<bool, std::vector<Key>> key(is_link_input, {});
  auto& set = key.second;
  for (Entry entry : image.entries) {
    const Key name(entry.arch, entry.kind, entry.variant, entry.isa, need_of(entry).cuda);
    entry.payload = {};
    if (distinct_.size() == max_distinct_entries && !distinct_.contains(name)) {
      note_damage(cat("it has code for more than ", max_distinct_entries, " targets, which is the limit"));
      return nullptr;
    }
    distinct_.try_emplace(name, entry);
    if (entry.kind != Kind::lto) set.push_back(name);
  }
  const Entry* sample = sample_of(image);
  if (image.error || sample == nullptr) return nullptr;
  std::ranges::sort(set);
  set.erase(std::unique(set.begin(), set.end()), set.end());

  auto found = groups_.find(key);
  const bool wants_sample = found == groups_.end() || found->second.samples.size() < max_samples;
  std::optional<bool> has_kernels;
  if (wants_sample) has_kernels = holds_kernels(image, *sample);
  if (has_kernels == false) return nullptr;
  if (found == groups_.end()) {
    if (groups_.size() == max_groups) {
      note_damage(cat("it has more than ", max_groups, " sets of architectures, which is the limit"));
      return nullptr;
    }
    Group fresh{{image.format, {}, {}}, is_link_input};
    for (const Key& name : set) fresh.image.entries.push_back(distinct_.at(name));
    found = groups_.emplace(key, std::move(fresh)).first;
  }
  Group& group = found->second;
  if (has_kernels == true) group.samples.push_back(*sample);
  if (!has_kernels) ++group.unsampled;
  group.code_size += sample->code_size();
  group.ptx_size += largest(image, Kind::ptx);
  return &group;
}

bool Library::read_fatbins(Bytes end_to_end, const Watch& watch, bool is_link_input) {
  for (const size_t size = end_to_end.size(); !damage_;) {
    const size_t zeros = std::min(end_to_end.find_first_not_of('\0'), end_to_end.size());
    if (zeros > max_padding || (zeros == size && size != 0)) {
      note_damage(cat("it has ", zeros, " zero bytes where fatbins belong"));
      break;
    }
    end_to_end.remove_prefix(zeros);
    if (end_to_end.empty()) return true;
    const uint64_t claimed = fatbin_size(end_to_end).value_or(0);
    const Image image = parse_fatbin(end_to_end, peek_);
    const Group* group = add(image, is_link_input);
    if (damage_ || (watch && !watch(image, group))) break;
    end_to_end.remove_prefix(std::min<uint64_t>(claimed, end_to_end.size()));
  }
  return false;
}

bool Library::read_sections(const elf::File& file, const Watch& watch) {
  if (const auto* wrappers = file.find(".nvFatBinSegment"); wrappers != nullptr && file.find("__nv_relfatbin")) {
    is_device_linked_ = is_device_linked_ || has_linked_wrapper(file.contents(*wrappers).value_or(Bytes()));
  }
  for (const std::string_view name : {".nv_fatbin", "__nv_relfatbin"}) {
    const auto* section = file.find(name);
    if (section == nullptr) continue;
    const auto bytes = file.contents(*section);
    if (!bytes) note_damage(cat("truncated: ", name, " lies past the end of the file"));
    if (!bytes || !read_fatbins(*bytes, watch, name != ".nv_fatbin")) return false;
  }
  return true;
}

void Library::search(Bytes bytes, const std::function<void(Bytes)>& done_with) {
  constexpr size_t stride = 4 << 20;
  const char* passed = bytes.data();
  for (int misses = 0; misses < max_false_signatures && !damage_ && !bytes.empty();) {
    if (done_with && bytes.data() - passed >= static_cast<ptrdiff_t>(stride)) {
      done_with({std::exchange(passed, bytes.data()), bytes.data()});
    }
    // Several times quicker than string_view's find, which stops at every first byte.
    const Bytes window = bytes.substr(0, stride + fatbin_signature.size());
    const void* hit = memmem(window.data(), window.size(), fatbin_signature.data(), fatbin_signature.size());
    bytes.remove_prefix(hit != nullptr ? static_cast<const char*>(hit) - bytes.data() : std::min(stride, bytes.size()));
    if (hit == nullptr) continue;
    // A match may be no fatbin: code that reads or writes fatbins holds the signature too.
    const uint64_t claimed = std::min<uint64_t>(fatbin_size(bytes).value_or(0), bytes.size());
    const Image image = parse_fatbin(bytes);
    if (!image.error) add(image);
    misses = image.error ? misses + 1 : misses;
    bytes.remove_prefix(image.error ? fatbin_signature.size() : claimed);
  }
}

std::vector<const Group*> Library::groups() const {
  std::vector<const Group*> list;
  list.reserve(groups_.size());
  for (const auto& [key, group] : groups_) list.push_back(&group);
  return list;
}

bool Library::has_kernels() const { return std::ranges::any_of(groups(), &Group::has_kernels); }

std::vector<Entry> Library::all_entries() const {
  std::vector<Entry> entries;
  entries.reserve(distinct_.size());
  for (const auto& [key, entry] : distinct_) entries.push_back(entry);
  return entries;
}

}  // namespace gpushim::image
