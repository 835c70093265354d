#include "preload/allocator/linked_in.h"

#include <algorithm>

namespace gpushim::guards {
namespace {

using loader::Object;

// Functions that give their caller a block to free, or resize one of the caller's.
constexpr auto c_exchanges = std::to_array<std::string_view>(
    {"strdup", "strndup", "__strdup", "wcsdup", "getline", "getdelim", "__getdelim", "asprintf", "vasprintf",
     "__asprintf_chk", "__vasprintf_chk", "__cxa_demangle", "backtrace_symbols", "open_memstream", "scandir"});
// std::string's members that can change it, in both of libstdc++'s ABIs.
constexpr auto cxx_exchanges = std::to_array<std::string_view>({"_ZNSt7__cxx1112basic_stringI", "_ZNSs"});
// Those that give a string a new block. _M_create and _M_append are left out, since tcmalloc itself imports them.
constexpr auto string_growth =
    std::to_array<std::string_view>({"12_M_construct", "10_M_replace", "9_M_mutate", "9_M_assign", "7reserve",
                                     "15basic_stringbuf", "basic_ostringstream"});
// Code that calls these, as unoptimised code does, leaves a string's block to libstdc++ from start to end.
constexpr auto string_destructors = std::to_array<std::string_view>(
    {"_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED", "_ZNSsD", "_ZNSs4_Rep10_M_destroy"});
constexpr auto operator_prefixes = std::to_array<std::string_view>({"_Znw", "_Zna", "_Zdl", "_Zda"});
constexpr auto page_sources = std::to_array<std::string_view>({"mmap", "sbrk"});

// A wrapper looks up the allocator behind it, or calls it by another name: __libc_malloc, PyMem_RawMalloc, pool_free.
bool may_lead_to_other_heap(std::string_view import) {
  // Many of the C++ runtime's own names contain "alloc".
  constexpr std::array runtime = {"_ZS", "_ZNS", "_ZNKS", "_ZT", "__cxa_"};
  if (std::ranges::any_of(runtime, [&](const char* prefix) { return import.starts_with(prefix); })) return false;
  constexpr std::array words = {"dlsym", "dlvsym", "alloc", "Alloc", "memalign", "_free"};
  return std::ranges::any_of(words, [&](const char* word) { return import.find(word) != std::string_view::npos; });
}

bool grows_string(std::string_view import) {
  return import.starts_with("_ZNSt7__cxx11") &&
         std::ranges::any_of(string_growth, [&](std::string_view part) { return import.find(part) != Bytes::npos; });
}

// A heap's memory is mapped, or else is a large static array.
bool has_memory_for_heap(const Object& object) {
  constexpr uint64_t smallest_arena = 1 << 20;
  const auto is_arena = [](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD && segment.p_memsz >= segment.p_filesz + smallest_arena;
  };
  return std::ranges::any_of(object.elf.segments(), is_arena) || object.elf.imports_any(page_sources);
}

// Every general-purpose allocator maps pages, gives them back, and keeps a cache for each thread.
bool manages_pages(const Object& object) {
  return std::ranges::count(object.elf.segments(), Elf64_Word{PT_TLS}, &Elf64_Phdr::p_type) != 0 &&
         object.elf.imports("madvise") && object.elf.imports_any(page_sources);
}

// An operator delete that is an alias of free never calls through free's slot.
bool delete_is_free(const Object& object) {
  const Elf64_Sym* c_function = object.elf.definition("free");
  const Elf64_Sym* cxx_function = object.elf.definition("_ZdlPv");
  return c_function != nullptr && cxx_function != nullptr && c_function->st_value == cxx_function->st_value;
}

}  // namespace

bool frees_foreign_blocks(const Object& object, Blocks blocks) {
  if (blocks == Blocks::c) return object.elf.imports_any(c_exchanges);
  return object.elf.has_import(grows_string) && !object.elf.imports_any(string_destructors);
}

bool has_private_malloc(const Object& object, Heaps& heaps) {
  const auto is_own = [&](const elf::Slot& slot) { return object.elf.defines(allocation_family[slot.name]); };
  if (!object.elf.defines("malloc") || std::ranges::any_of(heaps.slots(object), is_own)) return false;
  return !is_allocator_library(object) || object.elf.imports_any(c_exchanges) || object.elf.imports_any(cxx_exchanges);
}

bool is_own_heap(const Object& object, Blocks blocks, Heaps& heaps) {
  if (!object.elf.defines("malloc") || !object.elf.defines("free") || !has_memory_for_heap(object)) return false;
  if (object.elf.has_import(may_lead_to_other_heap)) return false;
  if (blocks == Blocks::c || delete_is_free(object)) return true;
  // Its operators may only call malloc and free, and so use whichever heap those are bound to.
  return heaps.call_target(object, "malloc").provider == &object &&
         heaps.call_target(object, "free").provider == &object;
}

const Object* heap_behind_unnamed_delete(const Object& object, Heaps& heaps) {
  const bool may_call_free = allocator_name(object).empty() && object.elf.defines("free") && !delete_is_free(object);
  return may_call_free ? heaps.call_target(object, "free").provider : nullptr;
}

bool seems_to_hide_allocator(const Object& object) {
  const bool is_cxx = object.elf.needs_version("GLIBCXX_");
  const bool lacks_operators = is_cxx && !object.elf.imports_any(operator_prefixes);
  if (object.elf.imports("free") || object.elf.imports("malloc")) {
    return lacks_operators && object.elf.imports_any(cxx_exchanges) && !object.elf.imports_any(string_destructors);
  }
  return has_memory_for_heap(object) &&
         (lacks_operators || frees_foreign_blocks(object, Blocks::c) || manages_pages(object));
}

}  // namespace gpushim::guards
