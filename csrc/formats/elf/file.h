// A view of a 64-bit little-endian ELF file's sections. It trusts nothing in the file.
#pragma once

#include <elf.h>

#include <optional>
#include <vector>

#include "base/bytes.h"

namespace gpushim::elf {

inline bool has_magic(Bytes bytes) { return bytes.starts_with(ELFMAG); }

class File {
 public:
  struct Section {
    std::string_view name;
    Elf64_Shdr header;
  };

  explicit File(Bytes bytes);

  // When this is set, the file has no sections.
  [[nodiscard]] const Error& error() const { return error_; }
  [[nodiscard]] const Elf64_Ehdr& header() const { return header_; }
  [[nodiscard]] const std::vector<Section>& sections() const { return sections_; }
  [[nodiscard]] const Section* find(std::string_view name) const;
  // Nothing when the section lies outside the file.
  [[nodiscard]] std::optional<Bytes> contents(const Section& section) const;
  // The contents of the section that `section` links to, such as a symbol table's names.
  [[nodiscard]] Bytes linked(const Section& section) const;

 private:
  Error read_sections();

  Bytes bytes_;
  Elf64_Ehdr header_{};
  std::vector<Section> sections_;
  Error error_;
};

}  // namespace gpushim::elf
