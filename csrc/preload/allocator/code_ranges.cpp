#include "preload/allocator/code_ranges.h"

#include <algorithm>

#include "formats/elf/file.h"
#include "preload/loader/object_files.h"

namespace gpushim::guards {
namespace {

// Helpers count too, known by their allocator's prefix: free often tail-calls one, and is then not on the stack.
bool is_freeing_function(std::string_view name) {
  name = name.substr(0, name.find('.'));  // the compiler splits off parts, such as free.cold
  if (name == "free" || name == "realloc" || name.starts_with("_Zdl") || name.starts_with("_Zda")) return true;
  if (name.find("InvalidFree") != std::string_view::npos) return true;  // tcmalloc's
  constexpr std::array prefixes = {"je_", "mi_", "_mi_", "tc_"};
  constexpr std::array verbs = {"free", "realloc", "dalloc", "delete", "flush"};
  return std::ranges::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); }) &&
         std::ranges::any_of(verbs, [&](const char* verb) { return name.find(verb) != std::string_view::npos; });
}

}  // namespace

bool CodeRanges::contains(uintptr_t address) const {
  return std::ranges::any_of(ranges_, [&](const Range& range) { return address - range.start < range.size; });
}

void CodeRanges::add_all_of(const loader::Object& object) {
  for (const Elf64_Phdr& segment : object.elf.segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    ranges_.push_back({object.elf.base() + segment.p_vaddr, segment.p_memsz});
  }
}

void CodeRanges::add_exported(const loader::Object& object, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Elf64_Sym* symbol = object.elf.definition(name);
    if (symbol != nullptr) ranges_.push_back({object.elf.address(*symbol), symbol->st_size});
  }
}

void CodeRanges::add_freeing_functions(const loader::Object& object) {
  add_exported(object, {"free", "realloc", "_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm"});
  const auto mapping = loader::file_at(object.elf.start());
  sys::OpenFiles hosts_files;
  const auto mapped = mapping ? loader::open_original(*mapping, &hosts_files) : nullptr;
  if (!mapped) return;
  const elf::File file(mapped->bytes());
  const elf::File::Section* table = file.find(".symtab");
  if (table == nullptr) return;
  const Bytes symbols = file.contents(*table).value_or(Bytes());
  const Bytes names = file.linked(*table);
  for (size_t at = 0; const auto symbol = read_at<Elf64_Sym>(symbols, at); at += sizeof(Elf64_Sym)) {
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_shndx == SHN_UNDEF) continue;
    if (!is_freeing_function(string_at(names, symbol->st_name))) continue;
    ranges_.push_back({object.elf.address(*symbol), symbol->st_size});
  }
}

}  // namespace gpushim::guards
