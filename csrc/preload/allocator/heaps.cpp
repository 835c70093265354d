#include "preload/allocator/heaps.h"

#include "model/allocators.h"

namespace gpushim::guards {

using loader::Binding;
using loader::Object;

// std::set_new_handler. mimalloc, when compiled as C, has a get_new_handler of its own.
constexpr std::string_view runtime_mark = "_ZSt15set_new_handlerPFvvE";

std::string_view allocator_name(const Object& object) {
  return identify_allocator([&](std::string_view symbol) { return object.elf.defines(symbol); });
}

bool is_cxx_runtime(const Object& object) { return object.elf.defines(runtime_mark) && allocator_name(object).empty(); }

bool is_allocator_library(const Object& object) {
  const std::string_view name = allocator_name(object);
  return name == "glibc" || (!name.empty() && object.elf.soname().find("malloc") != std::string_view::npos);
}

const std::vector<elf::Slot>& Heaps::slots(const Object& object) {
  const auto [found, added] = slots_.try_emplace(&object);
  if (added) found->second = object.elf.slots(elf::NameSet(allocation_family));
  return found->second;
}

Binding Heaps::call_target(const Object& object, std::string_view name) {
  for (const elf::Slot& slot : slots(object)) {
    if (allocation_family[slot.name] == name) return process_.binding(object, slot, name);
  }
  const Elf64_Sym* own = object.elf.definition(name);
  return own != nullptr ? Binding{&object, object.elf.address(*own)} : Binding{};
}

const Object* Heaps::heap_behind(const Object* provider, std::string_view name) {
  if (provider == nullptr || !is_operator(name)) return provider;
  const bool releases = name.starts_with("_Zd");
  const std::string_view plain = releases ? "_ZdlPv" : "_Znwm";
  // libstdc++'s other operators call plain new and delete, which may be replaced. So does an operator that a library
  // defines without the plain one, such as cuFile's sized delete.
  if (is_cxx_runtime(*provider) || !provider->elf.defines(plain)) {
    const Object* replaced = name == plain ? provider : call_target(*provider, plain).provider;
    if (replaced != provider && replaced != nullptr) return heap_behind(replaced, plain);
    return call_target(*provider, releases ? "free" : "malloc").provider;
  }
  // jemalloc's operator delete jumps to whichever free won, while its operator new always uses its own heap.
  if (releases && allocator_name(*provider) == "jemalloc") return call_target(*provider, "free").provider;
  return provider;
}

const Object* Heaps::runtime_of(const Object& object) const {
  const Object* runtime = process_.lookup(object, runtime_mark).provider;
  return runtime != nullptr && runtime->elf.defines("_Znwm") ? runtime : nullptr;
}

}  // namespace gpushim::guards
