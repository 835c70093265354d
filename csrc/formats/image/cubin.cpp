#include "formats/image/cubin.h"

#include <algorithm>

#include "formats/elf/file.h"

namespace gpushim::image {
namespace {

constexpr uint8_t entry_point_flag = 0x10;  // in st_other

// .nv.compat is a run of records: u8 format, u8 attribute, u16 value. In format 4 the value is the size of what
// follows.
bool compat_says_specific(const elf::File& file) {
  struct Record {
    uint8_t format;
    uint8_t attribute;
    uint16_t value;
  };
  const auto* section = file.find(".nv.compat");
  const Bytes bytes = section != nullptr ? file.contents(*section).value_or(Bytes()) : Bytes();
  for (size_t at = 0; const auto record = read_at<Record>(bytes, at); at += sizeof(Record)) {
    if (record->format == 4) at += record->value;
    if (record->format != 4 && record->attribute == 9) return (record->value & 0xff) != 0;
  }
  return false;
}

}  // namespace

std::optional<uint64_t> cubin_size(Bytes header) {
  const auto elf = read_at<Elf64_Ehdr>(header, 0);
  if (!elf || !elf::has_magic(header)) return std::nullopt;
  return std::max<uint64_t>({sizeof(Elf64_Ehdr), elf->e_shoff + uint64_t{elf->e_shnum} * elf->e_shentsize,
                             elf->e_phoff + uint64_t{elf->e_phnum} * elf->e_phentsize});
}

Image parse_cubin(Bytes bytes) {
  const elf::File file(bytes);
  const Elf64_Ehdr& header = file.header();
  if (header.e_machine != EM_CUDA) return {Format::unknown, {}, "an ELF file, but not a cubin"};
  if (file.error()) return {Format::cubin, {}, file.error()};
  if (cubin_size(bytes) > bytes.size()) return {Format::cubin, {}, "truncated: its program headers are incomplete"};

  const bool old_abi = header.e_ident[EI_ABIVERSION] < 8;
  Entry entry;
  entry.arch = static_cast<int>((old_abi ? header.e_flags : header.e_flags >> 8) & 0xff);
  const bool marked =
      old_abi ? (header.e_flags & 0x800) != 0 : (header.e_flags & 0x8) != 0 || compat_says_specific(file);
  if (marked && entry.arch >= 90) entry.variant = Variant::specific;
  entry.payload = bytes;
  entry.unpacked_size = bytes.size();
  return {Format::cubin, {entry}, {}};
}

std::vector<std::string_view> cubin_kernels(Bytes bytes, size_t limit) {
  std::vector<std::string_view> names;
  const elf::File file(bytes);
  const auto* table = file.find(".symtab");
  if (table == nullptr) return names;
  const Bytes symbols = file.contents(*table).value_or(Bytes());
  for (size_t at = 0; const auto symbol = read_at<Elf64_Sym>(symbols, at); at += sizeof(Elf64_Sym)) {
    if (names.size() == limit) break;
    const bool is_function = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF;
    if (is_function && (symbol->st_other & entry_point_flag) != 0) {
      names.push_back(string_at(file.linked(*table), symbol->st_name));
    }
  }
  return names;
}

}  // namespace gpushim::image
