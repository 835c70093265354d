// A job reads these files before its loader has judged them, so they may hold anything.

#include "model/loads/links.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <random>

#include "base/files.h"
#include "formats/elf/linkage.h"
#include "model/loads/walk.h"

namespace gpushim::loads::links_tests {
namespace {

// A small library that every system has.
std::string small_library() {
  Process process{{{"/absent"}}};
  read_search_paths(process.loaded[0], process);
  return walk({process, "libdl.so.2"}).at(0).file.path;
}

TEST(Links, AreThoseThatTheSectionsGive) {
  const std::string path = small_library();
  const sys::MappedFile file(path);
  const Names needed = elf::Linkage(file.bytes()).needed();
  const Links links = read_links(path).value();
  EXPECT_EQ(links.soname, "libdl.so.2");
  EXPECT_EQ(links.needed, Paths(needed.begin(), needed.end()));
  EXPECT_FALSE(read_links("/"));
}

TEST(Links, OfADamagedFileComeFromThatFile) {
  const std::string whole = sys::read_file(small_library());
  const sys::Descriptor copy = sys::nameless_file();
  std::mt19937 random(1);
  int changed = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = whole.substr(0, round % 10 == 0 ? random() % whole.size() : whole.size());
    for (size_t i = 0; i < bytes.size() / 100; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
    ASSERT_EQ(ftruncate(copy.get(), 0), 0);
    ASSERT_EQ(pwrite(copy.get(), bytes.data(), bytes.size(), 0), static_cast<ssize_t>(bytes.size()));
    const Links links = read_links(cat("/proc/self/fd/", copy.get()), true).value_or(Links());
    changed += links.soname != "libdl.so.2" ? 1 : 0;
    for (const std::string& name : links.needed) EXPECT_TRUE(contains(bytes, name));
    for (const auto& [name, version] : elf::Linkage(bytes).needed_versions()) EXPECT_TRUE(contains(bytes, version));
  }
  EXPECT_GT(changed, 200);
  EXPECT_LT(changed, 1800);
}

}  // namespace
}  // namespace gpushim::loads::links_tests
