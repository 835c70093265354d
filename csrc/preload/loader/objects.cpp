#include "preload/loader/objects.h"

#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "base/memory.h"
#include "base/shield.h"
#include "formats/elf/file.h"
#include "preload/loader/address_map.h"
#include "preload/loader/link_maps.h"
#include "preload/loader/scope.h"

namespace gpushim::loader {
namespace {

bool belongs_to(const link_map* map, Segments segments) {
  return std::ranges::any_of(segments, [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_DYNAMIC && map->l_addr + segment.p_vaddr == address_of(map->l_ld);
  });
}

}  // namespace

Segments segments_of(const link_map* map) {
  // Nearly every object has its headers at its base. Asking the loader for each object would take quadratic time.
  const Bytes page = sys::readable(pointer_to<void>(map->l_addr), getpagesize());
  if (const auto header = read_at<Elf64_Ehdr>(page, 0); header && elf::has_magic(page)) {
    const Segments segments(pointer_to<const Elf64_Phdr>(map->l_addr + header->e_phoff), header->e_phnum);
    if (slice(page, header->e_phoff, segments.size_bytes()) && belongs_to(map, segments)) return segments;
  }
  std::pair<const link_map*, Segments> search(map, {});
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        auto& [wanted, found] = *static_cast<decltype(search)*>(data);
        const Segments segments(info->dlpi_phdr, info->dlpi_phnum);
        if (info->dlpi_addr == wanted->l_addr && belongs_to(wanted, segments)) found = segments;
        return found.empty() ? 0 : 1;
      },
      &search);
  return search.second;
}

std::string Object::path() const { return file_at(elf.start()).value_or(Mapping{name}).path(); }

bool Object::describes(const link_map* live) const {
  return live->l_addr == elf.base() && live->l_name == name && elf::Loaded(live->l_addr, segments_of(live)) == elf;
}

Object* Objects::at(uintptr_t address) const {
  const auto found = by_end_.upper_bound(address);
  return found != by_end_.end() && address >= found->second.start ? found->second.object : nullptr;
}

Object* Objects::of(const link_map* map) const {
  const auto found = by_map_.find(map);
  return found == by_map_.end() ? nullptr : &*found->second;
}

Binding Objects::search(std::span<const link_map* const> maps, std::string_view name, std::string_view version) const {
  for (const link_map* map : maps) {
    const Object* object = of(map);
    const Elf64_Sym* symbol = object != nullptr ? object->elf.definition(name, version) : nullptr;
    if (symbol == nullptr) continue;
    const uintptr_t address = object->elf.address(*symbol);
    return object->elf.contains(address) ? Binding{object, address} : Binding{at(address), address, object};
  }
  return {};
}

Binding Objects::global(std::string_view name, std::string_view version) const {
  if (const Scope* scope = global_scope()) return search(scope->members(), name, version);
  for (const Object& object : objects_) {
    if (const Binding found = search({&object.map, 1}, name, version); found.provider != nullptr) return found;
  }
  return {};
}

Binding Objects::lookup(const Object& object, std::string_view name, std::string_view version) const {
  for (const Scope* scope : scopes_of(object.map)) {
    if (const Binding found = search(scope->members(), name, version); found.provider != nullptr) return found;
  }
  return {};
}

Binding Objects::binding(const Object& object, const elf::Slot& slot, std::string_view name) const {
  const uintptr_t value = slot.value();
  // A lazy slot points into its own object's PLT until its first call.
  if (slot.is_jump && object.elf.contains(value)) {
    const Elf64_Sym* own = object.elf.definition(name);
    if (own == nullptr || object.elf.address(*own) != value) {
      return lookup(object, name, object.elf.needed_version(slot.symbol));
    }
  }
  const Object* provider = at(value);
  if (provider != nullptr && provider->elf.is_plt_entry(value, name)) return global(name);
  return {provider, value};
}

Object* Objects::add(const link_map* map) {
  const Segments segments = segments_of(map);
  if (segments.empty()) return nullptr;
  const bool at_start_up = global_scope() != nullptr && load_scope(map) == nullptr;
  objects_.push_back({map, elf::Loaded(map->l_addr, segments), map->l_name, at_start_up});
  Object& object = objects_.back();
  try {
    for (const Elf64_Phdr& segment : segments) {
      const uintptr_t start = map->l_addr + segment.p_vaddr;
      if (segment.p_type == PT_LOAD && segment.p_memsz != 0) by_end_[start + segment.p_memsz] = {start, &object};
    }
    add_mappings(object.elf, object.name);
    by_map_[map] = std::prev(objects_.end());
  } catch (...) {
    forget_addresses(object);
    objects_.pop_back();
    throw;
  }
  return &object;
}

void Objects::forget_addresses(const Object& object) {
  contained([&] { remove_mappings(object.elf.start(), object.elf.end()); });
  // The loader reserves the gaps of whatever it can unload, so this range holds no other object.
  by_end_.erase(by_end_.upper_bound(object.elf.start()), by_end_.upper_bound(object.elf.end()));
}

void Objects::remove(const Object& object) {
  forget_addresses(object);
  const auto found = by_map_.find(object.map);
  objects_.erase(found->second);
  by_map_.erase(found);
}

bool Objects::move_to_front(const link_map* map) {
  const auto found = by_map_.find(map);
  if (found != by_map_.end()) objects_.splice(objects_.begin(), objects_, found->second);
  return found != by_map_.end();
}

bool redirect(const Object& object, std::string_view name, uintptr_t target) {
  const uintptr_t before = object.elf.definition(name)->st_value;
  // An older version of the symbol is left alone if it is another function.
  return std::ranges::all_of(object.elf.definitions(name), [&](const Elf64_Sym* symbol) {
    const uintptr_t field = address_of(&symbol->st_value);
    return symbol->st_value != before ||
           sys::overwrite(field, target - object.elf.base(), object.elf.protection(field));
  });
}

bool rebind(const Object& object, const elf::Slot& slot, uintptr_t target) {
  return sys::overwrite(slot.address, target, object.elf.protection(slot.address));
}

}  // namespace gpushim::loader
