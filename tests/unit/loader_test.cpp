#include <dlfcn.h>

#include <filesystem>
#include <random>
#include <set>

#include "isolated.h"
#include "preload/allocator/splits.h"
#include "preload/loader/core_object.h"
#include "preload/loader/inventory.h"
#include "preload/loader/object_files.h"

namespace gpushim::loader {
namespace {

namespace fs = std::filesystem;

// Copies of one library, which the loader takes for different ones.
class Copies {
 public:
  Copies() { fs::create_directory(folder_); }
  ~Copies() { fs::remove_all(folder_); }
  [[nodiscard]] std::string path(size_t index) const {
    const fs::path copy = folder_ / cat(index, ".so");
    fs::copy(EMPTY_LIBRARY, copy, fs::copy_options::skip_existing);
    return copy;
  }

 private:
  fs::path folder_ = fs::canonical(fs::temp_directory_path()) / cat("gpushim-copies-", getpid());
};

uintptr_t inside(void* library) { return address_of(dlsym(library, "nothing")); }

std::vector<std::string> loaders_list() {
  std::vector<std::string> names;
  for (const link_map* map = first_map(core_map()); map != nullptr; map = map->l_next) names.emplace_back(map->l_name);
  return names;
}

ISOLATED_TEST(Inventory, KeepsStepWithRandomLoadsAndUnloads) {
  const Copies copies;
  std::array<void*, 12> open{};
  Inventory inventory;
  std::multiset<std::string> told;
  const auto update = [&](uintptr_t caller) {
    const auto forget = [&](const Object& object) { told.extract(object.name); };
    for (const Object* object : inventory.update(caller, forget)) told.insert(object->name);
    if (Object* starting = inventory.objects().at(caller)) starting->has_started = true;
  };
  update(0);
  std::mt19937 random(1);
  for (int step = 0; step < 5000; ++step) {
    const size_t index = random() % open.size();
    if (open[index] != nullptr) {
      dlclose(std::exchange(open[index], nullptr));
      continue;
    }
    if (random() % 100 == 0) dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW);
    open[index] = dlopen(copies.path(index).c_str(), RTLD_NOW);
    if (random() % 4 == 0) continue;  // a load that does not call the hook
    update(random() % 2 == 0 ? inside(open[index]) : 0);

    const auto expected = loaders_list();
    std::vector<std::string> listed;
    for (const Object& object : inventory.objects().all()) listed.push_back(object.name);
    ASSERT_EQ(listed, expected) << "step " << step;
    ASSERT_EQ(told, std::multiset(expected.begin(), expected.end())) << "step " << step;
  }
}

ISOLATED_TEST(Inventory, ALibraryThatIsReopenedInItsOldPlaceIsNew) {
  const Copies copies;
  Inventory inventory;
  inventory.update(0, {});
  for (int round = 0; round < 3; ++round) {
    void* library = dlopen(copies.path(0).c_str(), RTLD_NOW);
    int unloaded = 0;
    EXPECT_EQ(inventory.update(inside(library), [&](const Object&) { ++unloaded; }).size(), 1);
    EXPECT_EQ(unloaded, std::min(round, 1));
    EXPECT_TRUE(inventory.update(inside(library), {}).empty());
    inventory.objects().at(inside(library))->has_started = true;
    dlclose(library);
  }
}

ISOLATED_TEST(ObjectFiles, AFileCountsOnlyWhileItIsTheOneThatWasLoaded) {
  const Copies copies;
  const std::string path = copies.path(0);
  const uintptr_t address = inside(dlopen(path.c_str(), RTLD_NOW));
  Inventory inventory;
  inventory.update(0, {});
  const Mapping mapping = file_at(address).value();
  EXPECT_EQ(mapping.path(), path);
  EXPECT_NE(open_original(mapping, nullptr), nullptr);

  FILE* held_by_host = std::fopen(path.c_str(), "r");
  sys::OpenFiles hosts_files;
  EXPECT_EQ(open_original(mapping, &hosts_files), nullptr);
  std::fclose(held_by_host);

  fs::remove(path);
  EXPECT_EQ(open_original(mapping, nullptr), nullptr);
  fs::copy("/bin/sh", path);
  EXPECT_EQ(open_original(mapping, nullptr), nullptr);
}

ISOLATED_TEST(Allocator, BindingsAreResolvedAsTheLoaderDoesAndAnOrdinaryLoadHasNoSplit) {
  Inventory inventory;
  inventory.update(0, {});
  void* library = dlopen(EMPTY_LIBRARY, RTLD_LAZY);
  const auto added = inventory.update(inside(library), {});
  const Objects& process = inventory.objects();
  EXPECT_EQ(process.lookup(*added.at(0), "nothing").address, inside(library));
  EXPECT_EQ(process.global("nothing").provider, nullptr);
  EXPECT_EQ(process.global("malloc").address, address_of(dlsym(RTLD_DEFAULT, "malloc")));
  guards::Heaps heaps(process);
  EXPECT_TRUE(guards::find_splits({process, added, true}, heaps).empty());
}

}  // namespace
}  // namespace gpushim::loader
