#include "model/loads/walk.h"

#include <dlfcn.h>

#include <deque>

#include "base/files.h"
#include "model/cxx_runtime.h"

namespace gpushim::loads {
namespace {

using Source = Step::Source;

constexpr size_t max_steps = 4096;

Paths joined(Paths first, const Paths& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Before glibc 2.32 an older table came first. The offsets count from this one's start.
Paths copies_in_cache(Bytes cache, std::string_view name) {
  struct Entry {
    uint32_t flags, name, path, unused;
    uint64_t processor;  // not 0 for a build that needs a newer one
  };
  constexpr size_t count_at = 20, entries_at = 48;
  cache.remove_prefix(std::min(cache.find("glibc-ld.so.cache1.1"), cache.size()));
  Paths copies;
  for (size_t i = 0, count = read_at<uint32_t>(cache, count_at).value_or(0); i < count; ++i) {
    const auto entry = read_at<Entry>(cache, entries_at + i * sizeof(Entry));
    if (!entry) break;
    if (entry->processor == 0 && slice(cache, entry->name, name.size()) == name &&
        string_at(cache, entry->name) == name)
      copies.emplace_back(string_at(cache, entry->path));
  }
  return copies;
}

class Walk {
 public:
  Walk(const Opening& opening, const Substitutes& substitutes) : opening_(opening), substitutes_(substitutes) {}

  std::vector<Step> steps() && {
    if (opening_.name.empty()) {
      for (const Links& file : process_.loaded)
        waiting_.emplace_back(file, &file == &executable_ ? Paths() : file.rpath);
    } else if (process_.holder_of(opening_.name) == nullptr) {
      const auto found = std::ranges::find(process_.loaded, opening_.caller, &Links::path);
      const Links& caller = found != process_.loaded.end() ? *found : executable_;
      // The caller's run paths serve for this name alone, and not for what it needs.
      need(opening_.name, caller, contains(opening_.name, "/") ? Paths() : rpaths_of_loaded(caller), {});
    }
    for (; !waiting_.empty() && !is_unsure_; waiting_.pop_front()) {
      const auto& [user, rpaths] = waiting_.front();
      for (const std::string& name : user.needed) need(name, user, rpaths, rpaths);
    }
    return is_unsure_ ? std::vector<Step>() : std::move(steps_);
  }

 private:
  // A loaded file was brought in by the first one before it that needs it, or else by dlopen.
  [[nodiscard]] Paths rpaths_of_loaded(const Links& last) const {
    Paths rpaths;
    for (const Links* file = &last; file != &executable_;) {
      rpaths = joined(std::move(rpaths), file->rpath);
      const std::string_view name = file->soname.empty() ? file_name(file->path) : file->soname;
      const Links* bringer = std::find_if(&executable_, file, [&](const Links& each) { return each.needs(name); });
      file = bringer != file ? bringer : &executable_;
    }
    return rpaths;
  }

  void need(const std::string& name, const Links& user, const Paths& rpaths, const Paths& passed_on) {
    const auto is_it = [&](const Step& step) { return step.name == name || step.file.soname == name; };
    if (std::ranges::any_of(steps_, is_it)) return;
    is_unsure_ = is_unsure_ || steps_.size() == max_steps;
    Step step{name, user.path, {}};
    step.own_directories = joined(user.runpath, &user == &executable_ ? user.rpath : rpaths);
    if (const Links* holder = process_.holder_of(name)) {
      step.source = Source::loaded;
      step.file.path = holder->path;
    } else if (search(step, user, rpaths)) {
      waiting_.emplace_back(step.file, joined(step.file.rpath, passed_on));
    }
    steps_.push_back(std::move(step));
  }

  bool search(Step& step, const Links& user, const Paths& rpaths) {
    const auto has_file = [&](Source source, const std::string& path) {
      is_unsure_ = is_unsure_ || contains(path, "$LIB") || contains(path, "$PLATFORM") || contains(path, "${");
      auto file = read_links(path, seeks_libstdcxx_);
      if (file) std::tie(step.source, step.file) = std::pair(source, std::move(*file));
      return file.has_value();
    };
    const auto is_in = [&](Source source, const Paths& directories) {
      return std::ranges::any_of(directories,
                                 [&](const auto& each) { return has_file(source, cat(each, '/', step.name)); });
    };
    const auto is_cached = [&] {
      if (!cache_) cache_.emplace("/etc/ld.so.cache");
      return std::ranges::any_of(copies_in_cache(cache_->bytes(), step.name),
                                 [&](const std::string& path) { return has_file(Source::system, path); });
    };
    if (const auto found = substitutes_.find(step.name); found != substitutes_.end())
      return has_file(Source::substitute, found->second);
    if (contains(step.name, "/")) return has_file(Source::its_path, step.name);
    const Source hosts = user.path == executable_.path ? Source::run_path : Source::hosts_run_path;
    return (user.runpath.empty() && (is_in(Source::run_path, rpaths) || is_in(hosts, executable_.rpath))) ||
           is_in(Source::library_path, process_.library_path) || is_in(Source::run_path, user.runpath) || is_cached() ||
           is_in(Source::system, process_.system_path);
  }

  const Opening& opening_;
  const Substitutes& substitutes_;
  const Process& process_ = opening_.process;
  const Links& executable_ = process_.loaded.at(0);
  const bool seeks_libstdcxx_ = !opening_.name.empty() && process_.holder_of(cxx_runtime::shared_name) == nullptr;
  std::deque<std::pair<Links, Paths>> waiting_;  // files whose needs come next, each with the DT_RPATHs that serve it
  std::vector<Step> steps_;
  std::optional<sys::CopiedFile> cache_;
  bool is_unsure_ = false;
};

// What the loader says that it would search for the executable, but for its cache.
Paths executables_search_path() {
  void* const executable = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo size{};
  if (executable == nullptr || dlinfo(executable, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> buffer(size.dls_size / sizeof size + 1, size);
  if (dlinfo(executable, RTLD_DI_SERINFO, buffer.data()) != 0) return {};
  Paths directories;
  for (const Dl_serpath& each : std::span(&buffer[0].dls_serpath[0], size.dls_cnt))
    directories.emplace_back(each.dls_name);
  return directories;
}

// Such as /lib64 or /usr/lib/x86_64-linux-gnu.
bool is_system_directory(std::string_view directory) {
  take_prefix(directory, "/usr");
  return directory == "/lib" || directory == "/lib64" ||
         (directory.starts_with("/lib/") && directory.ends_with("-linux-gnu"));
}

}  // namespace

const Links* Process::holder_of(std::string_view name) const {
  const auto found = std::ranges::find_if(loaded, [&](const Links& file) { return file.answers_to(name); });
  return found != loaded.end() ? &*found : nullptr;
}

// The variable itself will not do: programs change it, which the loader ignores. The loader's own list is DT_RPATH,
// LD_LIBRARY_PATH, DT_RUNPATH and the system's directories, with nothing to mark where each ends.
void read_search_paths(const Links& executable, Process& process) {
  Paths all = executables_search_path();
  Paths& system = process.system_path = {};
  for (; !all.empty() && is_system_directory(all.back()) && std::ranges::count(system, all.back()) == 0; all.pop_back())
    system.insert(system.begin(), all.back());
  const auto are_one = [](const auto& one, const auto& other) { return sys::real_path(one) == sys::real_path(other); };
  for (const std::string& directory : executable.rpath) {
    if (!all.empty() && are_one(all.front(), directory)) all.erase(all.begin());
  }
  for (auto directory = executable.runpath.rbegin(); directory != executable.runpath.rend(); ++directory) {
    if (!all.empty() && are_one(all.back(), *directory)) all.pop_back();
  }
  process.library_path = std::move(all);
}

std::vector<Step> walk(const Opening& opening, const Substitutes& substitutes) {
  return Walk(opening, substitutes).steps();
}

Paths cached_copies(std::string_view name) {
  return copies_in_cache(sys::CopiedFile("/etc/ld.so.cache").bytes(), name);
}

}  // namespace gpushim::loads
