#include "preload/loader/core_object.h"

#include <atomic>

#include "preload/loader/address_map.h"
#include "preload/loader/link_maps.h"
#include "preload/loader/scope.h"

namespace gpushim::loader {
namespace {

constinit std::atomic<const link_map*> own_map{nullptr};
constinit std::atomic<bool> looked_for_scopes{false};

}  // namespace

const link_map* core_map() {
  if (own_map == nullptr) own_map = map_at(address_of(&own_map));
  return own_map;
}

bool core_at_start_up() {
  if (!looked_for_scopes.exchange(true)) find_scopes(first_map(core_map()));
  return global_scope() != nullptr && load_scope(core_map()) == nullptr;
}

std::string core_path() { return file_at(address_of(&own_map)).value_or(Mapping{core_map()->l_name}).path(); }

const link_map* earlier_core() {
  constexpr std::string_view mark = "gpushim_api_version";  // a constant, so that strlen is not called
  for (const link_map* map = first_map(core_map()); map != core_map(); map = map->l_next) {
    if (function_in(map, mark) != 0) return map;
  }
  return nullptr;
}

uintptr_t function_in(const link_map* map, std::string_view name) {
  const elf::Loaded view = symbols_of(map);
  const Elf64_Sym* symbol = view.definition(name);
  return symbol != nullptr ? view.address(*symbol) : 0;
}

}  // namespace gpushim::loader
