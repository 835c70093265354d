// A view of an object that the dynamic loader has mapped and relocated: its symbols, and the slots that hold its
// bindings. The loader has already relied on these tables, so they are trusted.
#pragma once

#include <elf.h>

#include <algorithm>
#include <bitset>
#include <span>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace gpushim::elf {

// These two call neither strlen nor memcmp, for the time before libc may be called.
std::string_view name_at(const char* name);
bool is_named(const char* symbol, std::string_view name);

// Symbol names to look for, with a filter that rejects most other names by their first four bytes.
class NameSet {
 public:
  explicit NameSet(std::span<const std::string_view> names);
  [[nodiscard]] std::span<const std::string_view> names() const { return names_; }
  // The position of `name` in names(), or -1.
  [[nodiscard]] int find(const char* name) const;

 private:
  std::span<const std::string_view> names_;
  std::bitset<1024> filter_;
};

// A word that the loader fills with a symbol's address.
struct Slot {
  size_t name;  // position in the NameSet
  uint32_t symbol;
  uintptr_t address;
  bool is_jump;  // a PLT slot, which may still await lazy binding

  [[nodiscard]] uintptr_t value() const { return *pointer_to<const uintptr_t>(address); }
};

class Loaded {
 public:
  Loaded(uintptr_t base, std::span<const Elf64_Phdr> segments);
  // A view for symbol lookups only: it has no segments. This, defines() and has_import() call nothing in libc.
  Loaded(uintptr_t base, const Elf64_Dyn* dynamic);

  // Whether both have the same extent and tables. It reads no memory, so either may be stale.
  bool operator==(const Loaded& other) const;

  [[nodiscard]] uintptr_t base() const { return base_; }
  [[nodiscard]] uintptr_t start() const { return start_; }
  [[nodiscard]] uintptr_t end() const { return end_; }
  // Whether it is in a segment. The kernel leaves the gaps between them unmapped, and other libraries get loaded there.
  [[nodiscard]] bool contains(uintptr_t address) const;
  [[nodiscard]] std::span<const Elf64_Phdr> segments() const { return segments_; }
  // The PROT_* flags that the loader left on the page of `address`.
  [[nodiscard]] int protection(uintptr_t address) const;
  [[nodiscard]] std::string_view soname() const { return soname_; }
  // Its direct dependencies, by the names that it asks for.
  [[nodiscard]] std::vector<std::string_view> needed() const { return strings(DT_NEEDED); }
  // Those of a tag in its dynamic section, such as DT_RUNPATH.
  [[nodiscard]] std::vector<std::string_view> strings(int64_t tag) const;
  [[nodiscard]] bool has_init_function() const { return has_init_function_; }
  [[nodiscard]] bool has_constructors() const { return has_init_function_ || has_init_array_; }

  // The definition that a reference to `name`, at `version` if it has one, would bind to here.
  [[nodiscard]] const Elf64_Sym* definition(std::string_view name, std::string_view version = {}) const;
  // In every version, such as both dladdr@GLIBC_2.2.5 and dladdr@@GLIBC_2.34.
  [[nodiscard]] std::vector<const Elf64_Sym*> definitions(std::string_view name) const;
  [[nodiscard]] bool defines(std::string_view name) const { return definition(name) != nullptr; }
  [[nodiscard]] uintptr_t address(const Elf64_Sym& symbol) const { return base_ + symbol.st_value; }
  // Whether `address` is this non-PIE executable's PLT entry for `name`, which stands in for the function's address.
  [[nodiscard]] bool is_plt_entry(uintptr_t address, std::string_view name) const;
  // Whether `matches` is true of an import's name.
  template <class Matches>
  [[nodiscard]] bool has_import(Matches matches) const {
    return std::ranges::any_of(std::span(symbols_, import_limit()), [&](const Elf64_Sym& symbol) {
      return symbol.st_shndx == SHN_UNDEF && matches(strings_ + symbol.st_name);
    });
  }
  [[nodiscard]] bool imports(const char* name) const;
  [[nodiscard]] bool imports_any(std::span<const std::string_view> prefixes) const;
  // Whether an import is of a version whose name starts so, such as "GLIBCXX_".
  [[nodiscard]] bool needs_version(std::string_view prefix) const;
  [[nodiscard]] std::string_view needed_version(uint32_t symbol) const;
  [[nodiscard]] std::vector<Slot> slots(const NameSet& wanted) const;

 private:
  void read_dynamic(const Elf64_Dyn* entries);
  // Calls `visit(index)` for each hashed symbol of this name, until it returns true.
  template <class Visit>
  bool any_named(std::string_view name, Visit visit) const;
  [[nodiscard]] std::string_view defined_version(uint32_t symbol) const;
  // Symbols below this index may be imports.
  [[nodiscard]] uint32_t import_limit() const;

  uintptr_t base_;
  uintptr_t start_ = UINTPTR_MAX;
  uintptr_t end_ = 0;
  std::span<const Elf64_Phdr> segments_;
  const char* soname_ = "";
  const Elf64_Sym* symbols_ = nullptr;
  const char* strings_ = nullptr;
  const uint32_t* gnu_hash_ = nullptr;
  const uint32_t* sysv_hash_ = nullptr;
  const Elf64_Half* versions_ = nullptr;
  const Elf64_Verneed* needed_versions_ = nullptr;
  const Elf64_Verdef* defined_versions_ = nullptr;
  std::span<const Elf64_Rela> relocations_;
  std::span<const Elf64_Rela> plt_relocations_;
  bool has_init_function_ = false;
  bool has_init_array_ = false;
};

}  // namespace gpushim::elf
