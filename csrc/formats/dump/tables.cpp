#include "formats/dump/tables.h"

#include <algorithm>

#include "base/text.h"
#include "formats/elf/file.h"

namespace gpushim::dump {
namespace {

// A full H100 has about a million sections.
constexpr uint64_t max_dump_sections = 1 << 25;
constexpr uint64_t max_bytes_read = uint64_t{16} << 30;
// No dump is read this many times over, unless its sections overlap.
constexpr uint64_t max_passes = 64;
constexpr uint64_t max_touched = 8 << 20;
// What the kernel maps around one byte that is read.
constexpr uint64_t fault_around = 64 << 10;
constexpr size_t max_string = 256;

struct Layout {
  Kind kind;
  const char* name;
  std::optional<Kind> parent;
  uint64_t least_row;  // the end of the last field that every driver writes and the reader needs
};

constexpr auto layouts = std::to_array<Layout>({{Kind::devices, "devices", std::nullopt, 32},
                                                {Kind::contexts, "contexts", Kind::devices, 8},
                                                {Kind::modules, "modules", Kind::contexts, 8},
                                                {Kind::cubin, "a cubin", Kind::modules, 0},
                                                {Kind::grids, "grids", Kind::devices, 32},
                                                {Kind::sms, "SMs", Kind::devices, 4},
                                                {Kind::blocks, "blocks", Kind::sms, 20},
                                                {Kind::warps, "warps", Kind::blocks, 28},
                                                {Kind::lanes, "lanes", Kind::warps, 36},
                                                {Kind::frames, "return addresses", Kind::lanes, 20}});

const Layout& layout_of(Kind kind) { return *std::ranges::find(layouts, kind, &Layout::kind); }

bool is_of_kind(const Elf64_Shdr& header, Kind kind) {
  return header.sh_type == SHT_LOUSER + static_cast<uint32_t>(kind);
}

[[noreturn]] void refuse_section(uint32_t index, Kind kind, const std::string& cause) {
  throw Unreadable(cat("damaged: section ", index, " (", layout_of(kind).name, ") ", cause));
}

Elf64_Ehdr checked_header(Bytes dump) {
  if (dump.empty()) throw Unreadable("the file is empty");
  if (starts_with_any(dump, {"\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd\x37zXZ", "BZh", "\x04\x22\x4d\x18"})) {
    throw Unreadable("it is compressed; unpack it first");
  }
  if (!elf::has_magic(dump)) throw Unreadable("not a CUDA core dump: it is no ELF file");
  const auto header = read_at<Elf64_Ehdr>(dump, 0);
  if (!header) throw Unreadable("truncated: the ELF header is incomplete");
  const bool is_cuda = header->e_machine == EM_CUDA;
  if (!is_cuda || header->e_type != ET_CORE) {
    const char* other = header->e_type == ET_CORE ? "the core dump of a CPU process" : "a program or a library";
    throw Unreadable(cat("not a CUDA core dump: it is ", is_cuda ? "a cubin" : other));
  }
  if (header->e_ident[EI_CLASS] != ELFCLASS64) throw Unreadable("it is not a 64-bit dump");
  if (header->e_shoff == 0) throw Unreadable("truncated: it has no section table, as when writing it was cut short");
  if (header->e_shentsize != sizeof(Elf64_Shdr)) {
    throw Unreadable(cat("damaged: e_shentsize is ", header->e_shentsize, ", not 64"));
  }
  return *header;
}

}  // namespace

Tables::Tables(Bytes dump, void (*release)(Bytes)) : dump_(dump), release_(release) {
  const Elf64_Ehdr elf = checked_header(dump);
  // Numbers too large for the ELF header are kept in section 0.
  const auto zeroth = read_at<Elf64_Shdr>(dump, elf.e_shoff).value_or(Elf64_Shdr{});
  const uint64_t count = elf.e_shnum != 0 ? elf.e_shnum : std::max<uint64_t>(zeroth.sh_size, 1);
  const uint64_t names_index = elf.e_shstrndx != SHN_XINDEX ? elf.e_shstrndx : zeroth.sh_link;
  if (count > max_dump_sections) {
    throw Unreadable(cat("it has ", count, " sections, and the limit is ", max_dump_sections));
  }
  const auto headers = slice(dump, elf.e_shoff, count * sizeof(Elf64_Shdr));
  if (!headers) {
    throw Unreadable(
        cat("truncated: the section table lies past the end of the file, which has ", dump.size(), " bytes"));
  }
  headers_ = *headers;

  for (uint32_t index = 1; index < count; ++index) {
    spend(sizeof(Elf64_Shdr));
    const Elf64_Shdr found = header(index);
    if (found.sh_type == SHT_STRTAB && index != names_index) {
      strings_ = slice(dump, found.sh_offset, found.sh_size).value_or(Bytes());
    }
    if (const uint32_t kind = found.sh_type - SHT_LOUSER; kind < spans_.size()) {
      spans_[kind] = {spans_[kind].first != 0 ? spans_[kind].first : index, index};
    }
  }
  if (spans_[static_cast<size_t>(Kind::devices)].first == 0) throw Unreadable("damaged: it has no table of devices");
}

Elf64_Shdr Tables::header(uint64_t index) const {
  return read_at<Elf64_Shdr>(headers_, index * sizeof(Elf64_Shdr)).value_or(Elf64_Shdr{});
}

Section Tables::section(uint32_t index, Kind kind) {
  const Elf64_Shdr found = header(index);
  const auto bytes = slice(dump_, found.sh_offset, found.sh_size);
  if (!bytes) {
    throw Unreadable(cat("truncated: section ", index, " (", layout_of(kind).name, ") lies past the end of the file"));
  }
  if (kind != Kind::cubin && !bytes->empty()) {
    if (const uint64_t least = layout_of(kind).least_row; found.sh_entsize < least) {
      refuse_section(index, kind, cat("has rows of ", found.sh_entsize, " bytes, and they need at least ", least));
    }
    if (bytes->size() % found.sh_entsize != 0) refuse_section(index, kind, "ends in the middle of a row");
  }
  touched_ += fault_around;
  return {index, kind, *bytes, std::max<uint64_t>(found.sh_entsize, 1), found.sh_link, found.sh_info};
}

void Tables::for_each_section(Kind kind, const std::function<void(const Section&)>& visit) {
  const auto [first, last] = spans_[static_cast<size_t>(kind)];
  for (uint32_t index = first; first != 0 && index <= last; ++index) {
    spend(sizeof(Elf64_Shdr));
    if (is_of_kind(header(index), kind)) visit(section(index, kind));
  }
}

void Tables::for_each_row(const Section& table, const std::function<void(const Row&)>& visit) {
  for (uint64_t number = 0; number < table.bytes.size() / table.row_size; ++number) {
    spend(std::max<uint64_t>(table.row_size, 32));
    visit({table, number});
  }
}

void Tables::for_each_row(Kind kind, const std::function<void(const Row&)>& visit) {
  for_each_section(kind, [&](const Section& table) { for_each_row(table, visit); });
}

Row Tables::above(const Section& section, Kind kind) {
  for (Section child = section;;) {
    const Layout& expected = layout_of(layout_of(child.kind).parent.value());
    if (!is_of_kind(header(child.parent_index), expected.kind)) {
      refuse_section(child.index, child.kind,
                     cat("belongs to section ", child.parent_index, ", which is no table of ", expected.name));
    }
    const Section parent = this->section(child.parent_index, expected.kind);
    if (const uint64_t rows = parent.bytes.size() / parent.row_size; child.parent_row >= rows) {
      refuse_section(child.index, child.kind,
                     cat("belongs to row ", child.parent_row, " of section ", parent.index, ", which has ", rows));
    }
    if (parent.kind == kind) return {parent, child.parent_row};
    child = parent;
  }
}

std::string_view Tables::string(uint64_t offset) const {
  return offset < strings_.size() ? string_at(strings_.substr(offset, max_string), 0) : Bytes();
}

void Tables::spend(uint64_t bytes) {
  spent_ += bytes;
  if (spent_ > max_bytes_read) throw Unreadable("its tables and symbols come to more than the limit of 16 GiB");
  if (spent_ > max_passes * dump_.size() + max_touched) throw Unreadable("damaged: its sections or symbols overlap");
  if (touched_ > max_touched) {
    if (release_ != nullptr) release_(dump_);
    touched_ = 0;
  }
  touched_ += bytes;
}

}  // namespace gpushim::dump
