// The sections of a CUDA core dump, as NVIDIA's cudacoredump.h describes them.
//
// A dump is an ELF file in which only sections matter. Most are tables, and the tables form a tree: a section's sh_link
// is its parent table, and its sh_info is the row there.
//
//   devices ─┬─ contexts ── modules ── a cubin, relocated
//            ├─ grids
//            └─ SMs ── blocks ── warps ── lanes ── return addresses
//
// Rows grow with each driver, so they are stepped by sh_entsize, and a field that does not fit reads as 0. The GPU's
// memory and registers are nearly all of a large dump, and are never touched.
#pragma once

#include <elf.h>

#include <array>
#include <functional>
#include <stdexcept>
#include <utility>

#include "base/bytes.h"

namespace gpushim::dump {

// Ends the reading of a dump that is damaged, or beyond a limit. It does not leave read().
struct Unreadable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// sh_type, less SHT_LOUSER.
enum class Kind : uint32_t {
  cubin = 7,
  frames = 8,
  devices = 9,
  contexts = 10,
  sms = 11,
  grids = 12,
  blocks = 13,
  warps = 14,
  lanes = 15,
  modules = 16,
};

struct Section {
  uint32_t index;
  Kind kind;
  Bytes bytes;
  uint64_t row_size;
  uint32_t parent_index;
  uint32_t parent_row;
};

using RowId = std::pair<uint32_t, uint64_t>;  // its section's index, and its number there

struct Row {
  Section table;
  uint64_t number;

  [[nodiscard]] RowId id() const { return {table.index, number}; }
  template <class T>
  [[nodiscard]] T at(size_t offset) const {
    return read_at<T>(table.bytes.substr(number * table.row_size, table.row_size), offset).value_or(T{});
  }
};

class Tables {
 public:
  // `release` is as for read().
  Tables(Bytes dump, void (*release)(Bytes));

  void for_each_section(Kind kind, const std::function<void(const Section&)>& visit);
  void for_each_row(const Section& table, const std::function<void(const Row&)>& visit);
  void for_each_row(Kind kind, const std::function<void(const Row&)>& visit);
  // The row of that kind under which `section` lies, at any depth.
  Row above(const Section& section, Kind kind);
  // From the string table; empty if it is not there.
  [[nodiscard]] std::string_view string(uint64_t offset) const;
  // Counts the bytes that are about to be read against the limit, which bounds the time that any file can take.
  void spend(uint64_t bytes);

 private:
  [[nodiscard]] Elf64_Shdr header(uint64_t index) const;
  Section section(uint32_t index, Kind kind);

  Bytes dump_;
  void (*release_)(Bytes);
  Bytes headers_;
  Bytes strings_;
  // The first and last index of each kind, so that a kind with few sections costs no pass over millions.
  std::array<std::pair<uint32_t, uint32_t>, static_cast<size_t>(Kind::modules) + 1> spans_{};
  uint64_t spent_ = 0;
  uint64_t touched_ = 0;
};

}  // namespace gpushim::dump
