// What the dynamic loader reads of a file in order to find its dependencies.
#pragma once

#include <functional>
#include <optional>

#include "base/wire.h"
#include "model/disk.h"

namespace gpushim::loads {

struct Links {
  std::string path = {};
  std::string soname = {};
  Paths needed = {};
  // Directories, with $ORIGIN replaced. DT_RPATH comes before LD_LIBRARY_PATH, and serves the dependencies' own
  // searches too. DT_RUNPATH comes after it, and a file that has one gets no DT_RPATH, its own or another's.
  Paths rpath = {}, runpath = {};
  bool may_export_libstdcxx = false;
  GPUSHIM_MEMBERS(path, soname, needed, rpath, runpath, may_export_libstdcxx)

  // Whether the loader, once it has this file, looks for no other of that name.
  [[nodiscard]] bool answers_to(std::string_view name) const {
    return name == path || name == (soname.empty() ? file_name(path) : soname);
  }
  [[nodiscard]] bool needs(std::string_view name) const { return std::ranges::count(needed, name) != 0; }
};

// `strings` gives those of a tag in the file's dynamic section.
Links links_from(std::string path, const std::function<Paths(int64_t tag)>& strings);

// Nothing if the loader would pass the file over, as it is absent or for another processor. A damaged file, which the
// loader stops at, has only its path. It reads a few pages, and maps none, so it is safe in a job.
std::optional<Links> read_links(const std::string& path, bool seeks_libstdcxx = false);

}  // namespace gpushim::loads
