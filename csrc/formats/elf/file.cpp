#include "formats/elf/file.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::elf {
namespace {

constexpr uint64_t max_sections = 1 << 18;
// Longer names are cut, or a table without NULs would cost its whole length per section.
constexpr size_t max_name = 256;

}  // namespace

File::File(Bytes bytes) : bytes_(bytes) {
  error_ = read_sections();
  if (error_) sections_.clear();
}

Error File::read_sections() {
  if (!has_magic(bytes_)) return "not an ELF file";
  const auto header = read_at<Elf64_Ehdr>(bytes_, 0);
  if (!header) return "truncated: the ELF header is incomplete";
  header_ = *header;
  if (header_.e_ident[EI_CLASS] != ELFCLASS64 || header_.e_ident[EI_DATA] != ELFDATA2LSB) {
    return "not a 64-bit little-endian ELF file";
  }
  if (header_.e_shoff == 0) return {};
  if (header_.e_shentsize != sizeof(Elf64_Shdr)) return cat("e_shentsize is ", header_.e_shentsize, ", not 64");

  // Numbers too large for the ELF header are kept in section 0.
  const auto zeroth = read_at<Elf64_Shdr>(bytes_, header_.e_shoff).value_or(Elf64_Shdr{});
  const uint64_t count = header_.e_shnum != 0 ? header_.e_shnum : std::max<uint64_t>(zeroth.sh_size, 1);
  const uint64_t names_index = header_.e_shstrndx != SHN_XINDEX ? header_.e_shstrndx : zeroth.sh_link;
  if (count > max_sections) return cat("it has ", count, " sections, and the limit is ", max_sections);
  const auto table = slice(bytes_, header_.e_shoff, count * sizeof(Elf64_Shdr));
  if (!table) return "truncated: the section table lies past the end of the file";
  if (names_index >= count) return "e_shstrndx is out of range";

  for (uint64_t i = 0; i < count; ++i) sections_.push_back({{}, *read_at<Elf64_Shdr>(*table, i * sizeof(Elf64_Shdr))});
  const auto names = contents(sections_[names_index]);
  if (!names) return "truncated: the section names lie past the end of the file";
  for (Section& section : sections_) {
    section.name = string_at(names->substr(0, section.header.sh_name + max_name), section.header.sh_name);
  }
  return {};
}

const File::Section* File::find(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &Section::name);
  return found == sections_.end() ? nullptr : &*found;
}

std::optional<Bytes> File::contents(const Section& section) const {
  if (section.header.sh_type == SHT_NOBITS) return Bytes();
  return slice(bytes_, section.header.sh_offset, section.header.sh_size);
}

Bytes File::linked(const Section& section) const {
  if (section.header.sh_link >= sections_.size()) return {};
  return contents(sections_[section.header.sh_link]).value_or(Bytes());
}

}  // namespace gpushim::elf
