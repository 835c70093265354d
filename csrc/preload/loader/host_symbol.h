#pragma once

#include "formats/elf/loaded.h"
#include "preload/loader/link_maps.h"

namespace gpushim::loader {

// In the first loaded object that defines it, or 0. dlsym would wait for a thread that is inside dlopen.
inline uintptr_t host_address(std::string_view name) {
  uintptr_t address = 0;
  any_loaded([&](uintptr_t base, Segments segments) {
    const elf::Loaded object(base, segments);
    if (const Elf64_Sym* symbol = object.definition(name)) address = object.address(*symbol);
    return address != 0;
  });
  return address;
}

template <class T>
T* host_symbol(std::string_view name) {
  return pointer_to<T>(host_address(name));
}

}  // namespace gpushim::loader
