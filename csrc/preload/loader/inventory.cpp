#include "preload/loader/inventory.h"

#include <algorithm>
#include <iterator>

#include "base/shield.h"
#include "preload/loader/core_object.h"
#include "preload/loader/scope.h"

namespace gpushim::loader {
namespace {

size_t count_up_to(const link_map* last) {
  size_t count = 0;
  for (; last != nullptr; last = last->l_prev) ++count;
  return count;
}

}  // namespace

// Only the last `loads` maps can be new. A library that is closed and opened again often gets the very same map and
// addresses, and then shows only by calling the hook a second time.
std::vector<const link_map*> Inventory::new_maps(const link_map* last, const link_map* starting, uint64_t loads) const {
  const auto is_known = [&](const link_map* map) {
    const Object* object = objects_.of(map);
    return object != nullptr && object->describes(map);
  };
  const link_map* opened = nullptr;
  if (starting != nullptr && (!is_known(starting) || objects_.of(starting)->has_started)) {
    opened = load_scope(starting) != nullptr ? load_scope(starting)->maps[0] : starting;
  }
  std::vector<const link_map*> maps;
  for (; last != nullptr && maps.size() < loads; last = last->l_prev) maps.push_back(last);
  std::ranges::reverse(maps);
  const auto first = std::ranges::find_if(maps, [&](const link_map* map) { return map == opened || !is_known(map); });
  return {first, maps.end()};
}

// The quick way: walks both lists backwards until the `expected` number of unloaded objects is found. It goes at least
// `doubtful` maps deep, as any of those may be a library that was closed and reopened unseen. Returns nothing when the
// lists do not line up, as when glibc has reordered its own for a DT_FILTER library.
std::optional<std::vector<const Object*>> Inventory::gone_near_the_end(const link_map* last_old, size_t expected,
                                                                       size_t doubtful) const {
  std::vector<const Object*> gone;
  const link_map* map = last_old;
  size_t matched = 0;
  for (auto object = objects_.all().rbegin(); object != objects_.all().rend() && map != nullptr; ++object) {
    if (object->map != map) {
      gone.push_back(&*object);
    } else if (++matched > doubtful && gone.size() == expected) {
      return gone;
    } else {
      map = map->l_prev;
    }
  }
  return std::nullopt;
}

// The slow way: checks every map. It also sorts the remaining objects into the loader's order.
std::vector<const Object*> Inventory::gone_anywhere(const link_map* last_old) {
  size_t staying = 0;
  for (const link_map* map = last_old; map != nullptr; map = map->l_prev)
    staying += objects_.move_to_front(map) ? 1 : 0;
  std::vector<const Object*> gone;
  const auto& all = objects_.all();
  for (auto object = std::next(all.begin(), staying); object != all.end(); ++object) gone.push_back(&*object);
  return gone;
}

std::vector<const Object*> Inventory::update(uintptr_t caller, const std::function<void(const Object&)>& on_unloaded) {
  const LoadCounts now = count_loads();
  const uint64_t loads = now.loads - counts_.loads;
  if (loads == 0 && complete_) return {};

  const link_map* starting = caller != 0 ? map_at(caller) : nullptr;
  const link_map* last = last_map(starting != nullptr ? starting : core_map());
  std::vector<const link_map*> wanted = new_maps(last, starting, objects_.all().empty() ? UINT64_MAX : loads);
  const link_map* last_old = wanted.empty() ? last : wanted[0]->l_prev;

  // The loader's count of objects can be trusted only if no load has failed, or gone to another namespace.
  const size_t expected =
      wanted.size() == loads ? counts_.present + loads - now.present : objects_.all().size() - count_up_to(last_old);
  auto gone = complete_ ? gone_near_the_end(last_old, expected, loads - wanted.size()) : std::nullopt;
  if (!gone) gone = gone_anywhere(last_old);
  for (const link_map* map = complete_ ? nullptr : last_old; map != nullptr; map = map->l_prev) {
    if (objects_.of(map) == nullptr) wanted.insert(wanted.begin(), map);
  }
  const bool in_order = wanted.empty() || wanted[0]->l_prev == last_old;
  std::vector<const Object*> added;
  added.reserve(wanted.size());

  // Nothing throws from here on.
  for (const Object* object : *gone) {
    on_unloaded(*object);
    objects_.remove(*object);
  }
  for (const link_map* map : wanted) {
    contained([&] {
      if (const Object* object = objects_.add(map)) added.push_back(object);
    });
  }
  complete_ = added.size() == wanted.size() && in_order;
  counts_ = now;
  return added;
}

}  // namespace gpushim::loader
