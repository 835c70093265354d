#include "formats/elf/linkage.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::elf {

Linkage::Table Linkage::table(uint32_t type) const {
  for (const File::Section& section : file_.sections()) {
    if (section.header.sh_type == type) return {file_.contents(section).value_or(Bytes()), file_.linked(section)};
  }
  return {};
}

std::vector<uint64_t> Linkage::numbers(int64_t tag) const {
  std::vector<uint64_t> found;
  const Bytes rows = table(SHT_DYNAMIC).rows;
  for (size_t at = 0; const auto entry = read_at<Elf64_Dyn>(rows, at); at += sizeof(Elf64_Dyn)) {
    if (entry->d_tag == DT_NULL) break;
    if (entry->d_tag == tag) found.push_back(entry->d_un.d_val);
  }
  return found;
}

std::vector<std::string_view> Linkage::strings(int64_t tag) const {
  std::vector<std::string_view> found;
  const Bytes names = table(SHT_DYNAMIC).names;
  for (const uint64_t offset : numbers(tag)) found.push_back(string_at(names, offset));
  return found;
}

std::vector<std::string_view> Linkage::run_path() const {
  for (const int64_t tag : {DT_RUNPATH, DT_RPATH}) {
    if (const auto paths = strings(tag); !paths.empty()) return split(paths.back(), ":");
  }
  return {};
}

std::vector<std::string_view> Linkage::symbols(bool defined) const {
  std::vector<std::string_view> found;
  const Table all = table(SHT_DYNSYM);
  for (size_t at = 0; const auto symbol = read_at<Elf64_Sym>(all.rows, at); at += sizeof(Elf64_Sym)) {
    const unsigned binding = ELF64_ST_BIND(symbol->st_info);
    if (defined != (symbol->st_shndx != SHN_UNDEF) || binding == STB_LOCAL) continue;
    if (defined || binding != STB_WEAK) found.push_back(string_at(all.names, symbol->st_name));
  }
  return found;
}

std::vector<std::string_view> Linkage::defined_versions() const {
  std::vector<std::string_view> found;
  const Table all = table(SHT_GNU_verdef);
  uint64_t at = 0;
  while (const auto version = read_at<Elf64_Verdef>(all.rows, at)) {
    const auto name = read_at<Elf64_Verdaux>(all.rows, at + version->vd_aux);
    if (name && (version->vd_flags & VER_FLG_BASE) == 0) found.push_back(string_at(all.names, name->vda_name));
    if (version->vd_next == 0) break;
    at += version->vd_next;
  }
  return found;
}

std::vector<std::pair<std::string_view, std::string_view>> Linkage::needed_versions() const {
  std::vector<std::pair<std::string_view, std::string_view>> found;
  const Table all = table(SHT_GNU_verneed);
  uint64_t at = 0;
  while (const auto file = read_at<Elf64_Verneed>(all.rows, at)) {
    uint64_t next = at + file->vn_aux;
    while (const auto version = read_at<Elf64_Vernaux>(all.rows, next)) {
      if (found.size() * sizeof(Elf64_Vernaux) > all.rows.size()) return found;  // a damaged table's rows overlap
      if ((version->vna_flags & VER_FLG_WEAK) == 0)
        found.emplace_back(string_at(all.names, file->vn_file), string_at(all.names, version->vna_name));
      if (version->vna_next == 0) break;
      next += version->vna_next;
    }
    if (file->vn_next == 0) break;
    at += file->vn_next;
  }
  return found;
}

uint64_t Linkage::tls_bytes() const {
  uint64_t size = 0;
  for (const File::Section& section : file_.sections()) {
    if ((section.header.sh_flags & SHF_TLS) != 0) size += section.header.sh_size;
  }
  return size;
}

bool Linkage::wants_static_tls() const {
  return std::ranges::any_of(numbers(DT_FLAGS), [](uint64_t flags) { return (flags & DF_STATIC_TLS) != 0; });
}

Bytes Linkage::build_id() const {
  const File::Section* note = file_.find(".note.gnu.build-id");
  return note != nullptr ? file_.contents(*note).value_or(Bytes()) : Bytes();
}

}  // namespace gpushim::elf
