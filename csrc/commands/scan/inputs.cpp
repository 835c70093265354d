#include "commands/scan/inputs.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <unordered_set>
#include <utility>

#include "base/usage_error.h"
#include "packages/library_file.h"

namespace gpushim::scan {
namespace {

// Nine in ten files of an environment have these suffixes, and opening each would be slow on a network file system.
bool is_never_code(std::string_view name) {
  return ends_with_any(name,
                       {".py",  ".pyc", ".h",   ".pyi", ".pxd", ".pyx",  ".hpp",  ".cuh",  ".inl", ".c",   ".cc",
                        ".cpp", ".cu",  ".txt", ".md",  ".rst", ".json", ".yaml", ".html", ".js",  ".css", ".png"});
}

std::string joined(const std::string& directory, std::string_view name) {
  return cat(directory, directory.ends_with('/') ? "" : "/", name);
}

// "k2 1.24.4" for a wheel with the directory k2-1.24.4.dist-info.
std::optional<std::string> package_in(const std::vector<ZipMember>& members) {
  for (const ZipMember& member : members) {
    const std::string_view directory = member.name.substr(0, member.name.find('/'));
    if (!directory.ends_with(".dist-info")) continue;
    std::string package(directory.substr(0, directory.rfind('.')));
    if (const size_t dash = package.rfind('-'); dash != std::string::npos) package[dash] = ' ';
    return package;
  }
  return std::nullopt;
}

unsigned char type_of(const dirent& entry, const std::string& path) {
  struct stat status {};
  return entry.d_type != DT_UNKNOWN || lstat(path.c_str(), &status) != 0 ? entry.d_type : IFTODT(status.st_mode);
}

class Walker {
 public:
  Walker(bool opens_all_zips, const std::function<void(Input)>& visit)
      : opens_all_zips_(opens_all_zips), visit_(visit) {}

  void run(std::span<const std::string> roots) {
    for (const std::string& root : roots) {
      if (!sys::has_entry(root)) throw UsageError(root + ": no such file or directory");
      starts_.push_back({root, root});
    }
    // Visit named files before directories, which may hold them too: a named file gets more findings.
    std::ranges::stable_sort(starts_, {}, [](const Input& start) {
      return std::pair(sys::is_directory(start.path), !sys::link_target(start.path).empty());
    });
    for (; !starts_.empty(); starts_.pop_front()) {
      const Input& start = starts_.front();
      const std::string real = sys::real_path(start.path);
      if (seen_.contains(real)) continue;
      if (sys::is_directory(real)) {
        // A link to / or to a parent would widen the scan to all that is there.
        if (start.is_named() || !(sys::home_of(start.path) + '/').starts_with(joined(real, ""))) walk_tree(start, real);
      } else if (!seen_.contains(std::string(directory_name(real))) || is_never_code(real) || !sys::exists(real)) {
        seen_.insert(real);
        give(start);
      }
    }
  }

 private:
  void walk_tree(const Input& top, const std::string& real_top) {
    std::vector<std::pair<std::string, std::string>> pending = {{top.path, real_top}};
    while (!pending.empty()) {
      const auto [directory, real] = std::move(pending.back());
      pending.pop_back();
      seen_.insert(real);
      const auto close_listing = [](DIR* listing) { closedir(listing); };
      const std::unique_ptr<DIR, decltype(close_listing)> listing(opendir(directory.c_str()));
      bool has_source = false;
      while (const dirent* entry = listing ? (errno = 0, readdir(listing.get())) : nullptr) {
        const std::string_view name = entry->d_name;
        if (name.ends_with(".cu") && entry->d_type != DT_DIR && !std::exchange(has_source, true))
          visit_({joined(directory, name), top.root});
        if (name == "." || name == ".." || (entry->d_type == DT_REG && is_never_code(name))) continue;
        Input file{joined(directory, name), top.root};
        const unsigned char type = type_of(*entry, file.path);
        if ((type != DT_DIR && is_never_code(name)) || seen_.contains(joined(real, name))) continue;
        file.is_regular = type == DT_REG;
        if (type == DT_DIR) {
          pending.emplace_back(file.path, joined(real, name));
        } else {
          type == DT_LNK ? starts_.push_back(std::move(file)) : give(std::move(file));
        }
      }
      if (errno != 0) visit_({directory, top.root, sys::error_text(errno)});
    }
  }

  void give(Input file) {
    const std::string name = lower(file_name(file.path));
    const bool is_wanted_zip = (file.is_named() || opens_all_zips_) && ends_with_any(name, {".zip", ".egg"});
    if (!name.ends_with(".whl") && !is_wanted_zip) return visit_(std::move(file));
    const auto wheel = std::make_shared<Wheel>(file.path);
    const auto read = [&] {
      file.failure = read_zip_index(wheel->file.bytes(), wheel->members);
      if (!file.failure) give_members(file.path, wheel);
    };
    file.failure = wheel->file.error();
    if (!file.failure && !read_mapped(wheel->file.bytes(), read)) file.failure = changed_meanwhile;
    if (file.failure) visit_(std::move(file));
  }

  void give_members(const std::string& path, const std::shared_ptr<Wheel>& wheel) {
    wheel->package = package_in(wheel->members);
    bool has_source = false;
    for (const ZipMember& member : wheel->members) {
      const bool is_first_source = member.name.ends_with(".cu") && !std::exchange(has_source, true);
      if ((is_never_code(member.name) && !is_first_source) || member.name.ends_with('/') || member.is_link) continue;
      visit_({cat(path, '/', member.name), path, {}, true, wheel, &member});
    }
  }

  bool opens_all_zips_;
  const std::function<void(Input)>& visit_;
  std::deque<Input> starts_;
  std::unordered_set<std::string> seen_;  // the real paths of directories, and of files that were named or linked to
};

}  // namespace

bool Input::promises_code() const {
  std::string name = lower(file_name(path));
  if (ends_with_any(name, {".cubin", ".fatbin", ".ptx", ".whl"})) return true;
  if (name.starts_with("lib") && name.ends_with(".a")) return true;
  const size_t so = name.rfind(".so");
  return so != name.npos && name.find_first_not_of(".0123456789", so + 3) == name.npos &&
         (so + 3 == name.size() || name[so + 3] == '.');
}

bool Input::rules_out_code() const { return is_never_code(path); }

bool Input::is_closed_archive() const {
  const std::string name = lower(file_name(path));
  return name.substr(0, name.rfind('.')).ends_with(".tar") ||
         ends_with_any(name,
                       {".conda", ".deb", ".rpm", ".tar", ".tgz", ".tbz2", ".txz", ".7z", ".zip", ".egg", ".sif"}) ||
         (wheel && name.ends_with(".whl"));
}

void walk(std::span<const std::string> roots, bool opens_all_zips, const std::function<void(Input)>& visit) {
  Walker(opens_all_zips, visit).run(roots);
}

}  // namespace gpushim::scan
