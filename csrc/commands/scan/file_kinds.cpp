#include "commands/scan/file_kinds.h"

#include <algorithm>

#include "base/text.h"
#include "formats/archive.h"

namespace gpushim::scan {
namespace {

bool is_other_elf(Bytes bytes) {
  return bytes.size() > EI_DATA && (bytes[EI_CLASS] == ELFCLASS32 || bytes[EI_DATA] == ELFDATA2MSB);
}

// pip installs a wheel's symbolic link as a file that holds the link's target.
bool is_link_as_text(Bytes bytes) {
  return contains(bytes, ".so") && std::ranges::all_of(bytes, [](char c) { return c > ' ' && c <= '~'; });
}

}  // namespace

bool is_host_elf(Bytes bytes) {
  return elf::has_magic(bytes) && !is_other_elf(bytes) &&
         read_at<Elf64_Half>(bytes, offsetof(Elf64_Ehdr, e_machine)) != EM_CUDA;
}

std::optional<std::string_view> harmless_kind(Bytes bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with(thin_archive_magic)) return "a thin archive, whose objects are files of their own";
  if (bytes.starts_with("\xed\x43\x4e\x7f")) return "bare LTO-IR, which runs only once it is linked";
  if (elf::has_magic(bytes))
    return is_other_elf(bytes) ? std::optional("a 32-bit or big-endian ELF file") : std::nullopt;
  if (starts_with_any(bytes, {"\xcf\xfa\xed\xfe", "\xce\xfa\xed\xfe", "\xfe\xed\xfa", "\xca\xfe\xba"}))
    return "for macOS";
  if (bytes.starts_with("\0\5\x16\7"sv)) return "macOS's notes on another file";
  if (bytes.starts_with("MZ")) return "for Windows";
  if (bytes.starts_with("\0asm"sv)) return "WebAssembly";
  const Bytes text = bytes.size() < 1024 ? bytes : Bytes();
  const auto has = [&](std::string_view word) { return contains(text, word); };
  if (has("INPUT(") || has("INPUT (") || has("GROUP(") || has("GROUP (")) return "a linker script";
  if (is_link_as_text(trim(text))) return "a symbolic link that was stored as text";
  return std::nullopt;
}

Error damage_in(const elf::File& file, Bytes bytes) {
  const Elf64_Ehdr& header = file.header();
  const auto& sections = file.sections();
  if (!sections.empty()) {
    const auto is_nameless = [](const elf::File::Section& section) { return section.name.empty(); };
    const bool is_blank = header.e_shstrndx != SHN_UNDEF && std::ranges::all_of(sections, is_nameless);
    return is_blank ? Error("its section table is blank") : Error();
  }
  if (header.e_phnum == 0) return "its ELF header lists no sections and no segments";
  for (uint64_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = read_at<Elf64_Phdr>(bytes, header.e_phoff + index * sizeof(Elf64_Phdr));
    if (!segment || (segment->p_type == PT_LOAD && !slice(bytes, segment->p_offset, segment->p_filesz))) {
      return "truncated: a segment lies past the end of the file";
    }
  }
  return {};
}

}  // namespace gpushim::scan
