// Where an allocator's code lies. In a library that has one linked in, the rest of the code can crash for any reason.
#pragma once

#include <initializer_list>
#include <vector>

#include "preload/loader/objects.h"

namespace gpushim::guards {

// Ranges of addresses, which a signal handler can search.
class CodeRanges {
 public:
  [[nodiscard]] bool empty() const { return ranges_.empty(); }
  [[nodiscard]] bool contains(uintptr_t address) const;

  void add_all_of(const loader::Object& object);
  void add_exported(const loader::Object& object, std::initializer_list<std::string_view> names);
  // The functions that are handed a block to free or resize, and their helpers. Those that are not exported are found
  // in the file's symbol table, unless it was stripped.
  void add_freeing_functions(const loader::Object& object);

 private:
  struct Range {
    uintptr_t start;
    uint64_t size;
  };
  std::vector<Range> ranges_;
};

}  // namespace gpushim::guards
