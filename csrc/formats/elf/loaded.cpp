#include "formats/elf/loaded.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

namespace gpushim::elf {
namespace {

#if defined(__x86_64__)
constexpr uint32_t jump_slot = R_X86_64_JUMP_SLOT, got_slot = R_X86_64_GLOB_DAT, absolute_slot = R_X86_64_64;
#elif defined(__aarch64__)
constexpr uint32_t jump_slot = R_AARCH64_JUMP_SLOT, got_slot = R_AARCH64_GLOB_DAT, absolute_slot = R_AARCH64_ABS64;
#else
#error "gpushim supports x86-64 and aarch64"
#endif

constexpr Elf64_Half hidden_version = 0x8000;

// `name` may be a view without a NUL, but then it has at least four bytes.
size_t prefix_hash(const char* name) {
  size_t hash = 0;
  for (int i = 0; i < 4 && name[i] != '\0'; ++i) hash = hash * 31 + static_cast<unsigned char>(name[i]);
  return hash % 1024;
}

uint32_t gnu_hash(std::string_view name) {
  uint32_t hash = 5381;
  for (const unsigned char letter : name) hash = hash * 33 + letter;
  return hash;
}

uint32_t sysv_hash(std::string_view name) {
  uint32_t hash = 0;
  for (const unsigned char letter : name) {
    hash = (hash << 4) + letter;
    hash = (hash ^ ((hash >> 24) & 0xf0)) & 0x0fffffff;
  }
  return hash;
}

// Version records are chained by byte offsets, and 0 ends a chain.
template <class T>
const T* follow(const void* record, uint32_t offset) {
  return offset == 0 ? nullptr : pointer_to<const T>(address_of(record) + offset);
}

}  // namespace

std::string_view name_at(const char* name) {
  size_t size = 0;
  // Volatile, or the compiler would turn the loop into a call to strlen.
  for (const volatile char* letter = name; *letter != '\0'; ++letter) ++size;
  return {name, size};
}

bool is_named(const char* symbol, std::string_view name) {
  for (const char letter : name) {
    if (*symbol++ != letter) return false;
  }
  return *symbol == '\0';
}

NameSet::NameSet(std::span<const std::string_view> names) : names_(names) {
  for (const auto name : names) filter_.set(prefix_hash(name.data()));
}

int NameSet::find(const char* name) const {
  if (!filter_[prefix_hash(name)]) return -1;
  const auto found = std::ranges::find(names_, std::string_view(name));
  return found == names_.end() ? -1 : static_cast<int>(found - names_.begin());
}

Loaded::Loaded(uintptr_t base, std::span<const Elf64_Phdr> segments) : base_(base), segments_(segments) {
  const Elf64_Dyn* dynamic = nullptr;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_DYNAMIC) dynamic = pointer_to<const Elf64_Dyn>(base + segment.p_vaddr);
    if (segment.p_type != PT_LOAD) continue;
    start_ = std::min(start_, base + segment.p_vaddr);
    end_ = std::max(end_, base + segment.p_vaddr + segment.p_memsz);
  }
  if (dynamic != nullptr) read_dynamic(dynamic);
}

Loaded::Loaded(uintptr_t base, const Elf64_Dyn* dynamic) : base_(base), start_(base), end_(base + (1ULL << 40)) {
  read_dynamic(dynamic);
}

bool Loaded::contains(uintptr_t address) const {
  return std::ranges::any_of(segments_, [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD && address - (base_ + segment.p_vaddr) < segment.p_memsz;
  });
}

void Loaded::read_dynamic(const Elf64_Dyn* entries) {
  std::array<uintptr_t, DT_NUM> plain{};
  size_t relative_count = 0;
  // glibc adds the base to some of these pointers and not to others, and to none in a read-only dynamic section.
  const auto at = [&](uintptr_t pointer) {
    return pointer == 0 || pointer - start_ < end_ - start_ ? pointer : base_ + pointer;
  };
  for (const Elf64_Dyn* entry = entries; entry->d_tag != DT_NULL; ++entry) {
    const uintptr_t value = entry->d_un.d_val;
    if (entry->d_tag > 0 && entry->d_tag < DT_NUM) plain[entry->d_tag] = value;
    if (entry->d_tag == DT_RELACOUNT) relative_count = value;
    if (entry->d_tag == DT_GNU_HASH) gnu_hash_ = pointer_to<const uint32_t>(at(value));
    if (entry->d_tag == DT_VERSYM) versions_ = pointer_to<const Elf64_Half>(at(value));
    if (entry->d_tag == DT_VERNEED) needed_versions_ = pointer_to<const Elf64_Verneed>(at(value));
    if (entry->d_tag == DT_VERDEF) defined_versions_ = pointer_to<const Elf64_Verdef>(at(value));
  }
  symbols_ = pointer_to<const Elf64_Sym>(at(plain[DT_SYMTAB]));
  strings_ = pointer_to<const char>(at(plain[DT_STRTAB]));
  sysv_hash_ = pointer_to<const uint32_t>(at(plain[DT_HASH]));
  if (plain[DT_SONAME] != 0) soname_ = strings_ + plain[DT_SONAME];
  has_init_function_ = plain[DT_INIT] != 0;
  has_init_array_ = plain[DT_INIT_ARRAYSZ] != 0;
  const auto table = [&](int start, int size) {
    return std::span(pointer_to<const Elf64_Rela>(at(plain[start])), plain[size] / sizeof(Elf64_Rela));
  };
  plt_relocations_ = table(DT_JMPREL, DT_PLTRELSZ);
  // Relative relocations come first and name no symbol. A large library has a million.
  relocations_ = table(DT_RELA, DT_RELASZ);
  relocations_ = relocations_.subspan(std::min(relative_count, relocations_.size()));
}

std::vector<std::string_view> Loaded::strings(int64_t tag) const {
  std::vector<std::string_view> names;
  const auto dynamic = std::ranges::find(segments_, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
  if (dynamic == segments_.end()) return names;
  for (const auto* entry = pointer_to<const Elf64_Dyn>(base_ + dynamic->p_vaddr); entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) names.emplace_back(strings_ + entry->d_un.d_val);
  }
  return names;
}

bool Loaded::operator==(const Loaded& other) const {
  const auto layout = [](const Loaded& view) {
    return std::tuple(view.start_, view.end_, view.segments_.size(), view.soname_, view.symbols_, view.strings_,
                      view.gnu_hash_, view.sysv_hash_, view.versions_, view.needed_versions_, view.defined_versions_,
                      view.relocations_.data(), view.relocations_.size(), view.plt_relocations_.data(),
                      view.plt_relocations_.size());
  };
  return layout(*this) == layout(other);
}

int Loaded::protection(uintptr_t address) const {
  const uintptr_t page_mask = -static_cast<uintptr_t>(getpagesize());
  int flags = PROT_NONE;
  for (const Elf64_Phdr& segment : segments_) {
    const uintptr_t first = base_ + segment.p_vaddr;
    const uintptr_t last = first + segment.p_memsz;
    // The loader rounds both ends of this range down.
    if (segment.p_type == PT_GNU_RELRO && address >= (first & page_mask) && address < (last & page_mask))
      return PROT_READ;
    if (segment.p_type != PT_LOAD || address < first || address >= last) continue;
    flags = ((segment.p_flags & PF_R) != 0 ? PROT_READ : 0) | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
            ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  }
  return flags;
}

template <class Visit>
bool Loaded::any_named(std::string_view name, Visit visit) const {
  const auto matches = [&](uint32_t index) {
    return is_named(strings_ + symbols_[index].st_name, name) && visit(index);
  };
  if (gnu_hash_ != nullptr && gnu_hash_[0] != 0) {
    // Bucket count, first hashed symbol, filter size, filter shift; then the 64-bit filter, buckets and chains.
    const uint32_t hash = gnu_hash(name);
    const uint32_t* buckets = gnu_hash_ + 4 + size_t{2} * gnu_hash_[2];
    const uint32_t* chains = buckets + gnu_hash_[0];
    for (uint32_t index = buckets[hash % gnu_hash_[0]]; index != 0; ++index) {
      const uint32_t link = chains[index - gnu_hash_[1]];
      if ((link | 1) == (hash | 1) && matches(index)) return true;
      if ((link & 1) != 0) break;
    }
  } else if (sysv_hash_ != nullptr && sysv_hash_[0] != 0) {
    const uint32_t* buckets = sysv_hash_ + 2;
    const uint32_t* chains = buckets + sysv_hash_[0];
    for (uint32_t index = buckets[sysv_hash(name) % sysv_hash_[0]]; index != 0; index = chains[index]) {
      if (matches(index)) return true;
    }
  }
  return false;
}

const Elf64_Sym* Loaded::definition(std::string_view name, std::string_view version) const {
  const Elf64_Sym* found = nullptr;
  any_named(name, [&](uint32_t index) {
    const Elf64_Sym& symbol = symbols_[index];
    if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) return false;
    const bool hidden = versions_ != nullptr && (versions_[index] & hidden_version) != 0;
    const std::string_view defined = version.empty() ? version : defined_version(index);
    if (defined.empty() ? !hidden : defined == version) found = &symbol;
    return found != nullptr;
  });
  return found;
}

std::vector<const Elf64_Sym*> Loaded::definitions(std::string_view name) const {
  std::vector<const Elf64_Sym*> found;
  any_named(name, [&](uint32_t index) {
    if (symbols_[index].st_shndx != SHN_UNDEF) found.push_back(&symbols_[index]);
    return false;
  });
  return found;
}

bool Loaded::is_plt_entry(uintptr_t address, std::string_view name) const {
  return any_named(name, [&](uint32_t index) {
    return symbols_[index].st_shndx == SHN_UNDEF && this->address(symbols_[index]) == address;
  });
}

uint32_t Loaded::import_limit() const {
  if (gnu_hash_ == nullptr) return sysv_hash_ != nullptr ? sysv_hash_[1] : 0;
  if (gnu_hash_[1] > 1) return gnu_hash_[1];
  // GNU ld writes 1 there when the object exports nothing. Only the relocations then tell how many symbols it has.
  uint32_t limit = 0;
  for (const auto table : {relocations_, plt_relocations_}) {
    for (const Elf64_Rela& relocation : table) limit = std::max<uint32_t>(limit, ELF64_R_SYM(relocation.r_info) + 1);
  }
  return limit;
}

bool Loaded::imports(const char* name) const {
  return has_import([&](const char* other) { return other[0] == name[0] && std::strcmp(other, name) == 0; });
}

bool Loaded::imports_any(std::span<const std::string_view> prefixes) const {
  return has_import([&](const char* name) {
    return std::ranges::any_of(prefixes, [&](std::string_view prefix) {
      return name[0] == prefix[0] && std::strncmp(name, prefix.data(), prefix.size()) == 0;
    });
  });
}

bool Loaded::needs_version(std::string_view prefix) const {
  for (const auto* file = needed_versions_; file != nullptr; file = follow<Elf64_Verneed>(file, file->vn_next)) {
    for (const auto* need = follow<Elf64_Vernaux>(file, file->vn_aux); need != nullptr;
         need = follow<Elf64_Vernaux>(need, need->vna_next)) {
      if (std::string_view(strings_ + need->vna_name).starts_with(prefix)) return true;
    }
  }
  return false;
}

std::string_view Loaded::needed_version(uint32_t symbol) const {
  if (versions_ == nullptr) return {};
  for (const auto* file = needed_versions_; file != nullptr; file = follow<Elf64_Verneed>(file, file->vn_next)) {
    for (const auto* need = follow<Elf64_Vernaux>(file, file->vn_aux); need != nullptr;
         need = follow<Elf64_Vernaux>(need, need->vna_next)) {
      if (need->vna_other == (versions_[symbol] & ~hidden_version)) return strings_ + need->vna_name;
    }
  }
  return defined_version(symbol);
}

std::string_view Loaded::defined_version(uint32_t symbol) const {
  if (versions_ == nullptr) return {};
  for (const auto* version = defined_versions_; version != nullptr;
       version = follow<Elf64_Verdef>(version, version->vd_next)) {
    if (version->vd_ndx != (versions_[symbol] & ~hidden_version) || (version->vd_flags & VER_FLG_BASE) != 0) continue;
    return strings_ + pointer_to<const Elf64_Verdaux>(address_of(version) + version->vd_aux)->vda_name;
  }
  return {};
}

std::vector<Slot> Loaded::slots(const NameSet& wanted) const {
  if (relocations_.empty() && plt_relocations_.empty()) return {};  // the vDSO, which every process has
  // Indexes first, so that the pass over the relocations reads no names.
  std::vector<std::pair<uint32_t, size_t>> symbols;
  std::bitset<4096> filter;
  const auto add = [&](uint32_t index, size_t name) {
    symbols.emplace_back(index, name);
    filter.set(index % filter.size());
    return false;
  };
  for (uint32_t index = 1, limit = import_limit(); index < limit; ++index) {
    if (const int name = wanted.find(strings_ + symbols_[index].st_name); name >= 0) add(index, name);
  }
  for (size_t name = 0; name < wanted.names().size(); ++name) {
    any_named(wanted.names()[name], [&](uint32_t index) { return add(index, name); });
  }

  std::vector<Slot> found;
  if (symbols.empty()) return found;
  for (const auto table : {relocations_, plt_relocations_}) {
    for (const Elf64_Rela& relocation : table) {
      const auto index = static_cast<uint32_t>(ELF64_R_SYM(relocation.r_info));
      if (!filter[index % filter.size()]) continue;
      const uint32_t type = ELF64_R_TYPE(relocation.r_info);
      const auto symbol = std::ranges::find(symbols, index, &std::pair<uint32_t, size_t>::first);
      const bool holds_address =
          type == jump_slot || type == got_slot || (type == absolute_slot && relocation.r_addend == 0);
      if (symbol == symbols.end() || !holds_address || relocation.r_offset % sizeof(uintptr_t) != 0) continue;
      found.push_back({symbol->second, index, base_ + relocation.r_offset, type == jump_slot});
    }
  }
  return found;
}

}  // namespace gpushim::elf
