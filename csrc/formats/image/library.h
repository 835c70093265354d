// All the device code of one file. A library has up to tens of thousands of fatbins but only a few sets of
// architectures, so fatbins are kept in groups, one for each set.
#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "formats/elf/file.h"
#include "formats/image/fatbin.h"

namespace gpushim::image {

struct Group {
  Image image;                 // without LTO-IR, repeats and payloads
  bool is_link_input = false;  // from __nv_relfatbin
  // One entry from each of the first few fatbins that have kernels. Empty if it is unknown whether they have any:
  // they are small, and could not be unpacked.
  std::vector<Entry> samples = {};
  size_t unsampled = 0;    // its other fatbins
  uint64_t code_size = 0;  // for one GPU, unpacked
  uint64_t ptx_size = 0;   // what the driver would have to compile
  mutable std::optional<std::optional<bool>> named_for_arch = {};

  [[nodiscard]] bool has_kernels() const { return !samples.empty(); }
};

// It points into the bytes that it has read, so those must outlive it.
class Library {
 public:
  // A callback for each fatbin, with its group unless it has no kernels. Returns whether to read on.
  using Watch = std::function<bool(const Image&, const Group*)>;

  explicit Library(Unpack unpack = {}, Peek peek = {}) : unpack_(std::move(unpack)), peek_(std::move(peek)) {}

  const Group* add(const Image& image, bool is_link_input = false);
  // These two return false once `watch` or damage has stopped them.
  bool read_fatbins(Bytes end_to_end, const Watch& watch = {}, bool is_link_input = false);
  bool read_sections(const elf::File& file, const Watch& watch = {});
  // Adds the fatbins that lie anywhere among other data. It reads every byte, and tells `done_with` of each few
  // megabytes that it has passed.
  void search(Bytes bytes, const std::function<void(Bytes)>& done_with = {});
  // A large cubin is taken to hold kernels, but may hold only a table. This opens one sample of each group to see, and
  // more if that one has none.
  void drop_groups_without_kernels();
  void note_device_linked() { is_device_linked_ = true; }
  void note_damage(const std::string& cause) { damage_ = damage_.value_or(cause); }

  [[nodiscard]] std::vector<const Group*> groups() const;
  [[nodiscard]] bool has_kernels() const;
  // This covers every fatbin, with kernels or not.
  [[nodiscard]] std::vector<Entry> all_entries() const;
  [[nodiscard]] bool is_device_linked() const { return is_device_linked_; }
  [[nodiscard]] const Error& damage() const { return damage_; }
  // Nothing when the payload cannot be opened. The names are valid until the next call.
  [[nodiscard]] std::optional<std::vector<std::string_view>> kernels_of(const Entry& entry, size_t limit) const;
  // The symbols of the kernels that are commonest in these groups' samples, if the instances of a template count as
  // one.
  [[nodiscard]] std::vector<std::string> main_kernels(const std::vector<const Group*>& groups) const;

 private:
  using Key = std::tuple<int, Kind, Variant, Version, Version>;  // the last is the driver that its form needs

  [[nodiscard]] std::optional<bool> holds_kernels(const Image& image, const Entry& sample) const;

  Unpack unpack_;
  Peek peek_;
  std::map<std::pair<bool, std::vector<Key>>, Group> groups_;
  std::map<Key, Entry> distinct_;
  bool is_device_linked_ = false;
  Error damage_;
};

}  // namespace gpushim::image
