// The rules about libraries, over a disk in memory. Each cause is tried with its evidence, and then without.

#include <gtest/gtest.h>

#include <functional>
#include <map>

#include "explain/libraries/causes.h"
#include "explain/libraries/mixed_libraries.h"
#include "explain/libraries/overwritten.h"
#include "explain/libraries/run_paths.h"
#include "model/nvidia_libraries.h"

namespace gpushim::rules::library_tests {
namespace {

struct File : LibraryFacts {
  File() : LibraryFacts{.is_readable = true} {}
  Names imports;
  Names exports;
  std::optional<uint32_t> constant;  // that its functions return
  Names strings;
  std::string link_to;
  std::string path_entry;  // of LD_LIBRARY_PATH, if that is how it was found
  std::optional<std::string> package;
  std::vector<Wheel> wheels;  // that list it; if there are several, the first has overwritten the others
};

class MemoryDisk : public Disk {
 public:
  File& operator[](const std::string& path) { return files_[path]; }
  // Adds it to the process too.
  File& load(const std::string& path) {
    add_once(process, path);
    return files_[path];
  }

  bool exists(const std::string& path) const override { return files_.contains(path) || !names_in(path).empty(); }
  Paths names_in(const std::string& directory) const override {
    Paths names;
    for (const auto& [path, file] : files_) {
      std::string_view rest = path;
      if (take_prefix(rest, directory + '/')) add_once(names, std::string(rest.substr(0, rest.find('/'))));
    }
    return names;
  }
  std::string real_path(const std::string& path) const override {
    return !at(path).link_to.empty() ? at(path).link_to : path.substr(0, path.find_last_not_of('/') + 1);
  }
  const LibraryFacts& library(const std::string& path) const override { return at(path); }
  Names imports(const std::string& path) const override { return at(path).imports; }
  Names exports(const std::string& path) const override { return at(path).exports; }
  std::optional<uint32_t> constant_returned_by(const std::string& path, std::string_view /*function*/) const override {
    return at(path).constant;
  }
  bool holds_string(const std::string& path, std::string_view text) const override {
    return std::ranges::count(at(path).strings, text) != 0;
  }
  Route route_to(const std::string& path, std::span<const std::string> /*others*/) const override {
    const std::string& entry = at(path).path_entry;
    return entry.empty() ? Route{"", "", "the system"} : Route{"LD_LIBRARY_PATH", entry, "the entry " + entry};
  }
  Paths find_copies(const Paths& prefixes, const std::string& /*near*/) const override {
    Paths copies;
    for (const auto& [path, file] : files_) {
      for (const std::string& prefix : prefixes) {
        if (file_name(path).starts_with(prefix)) add_once(copies, path);
      }
    }
    return copies;
  }
  std::optional<std::string> package_of(const std::string& path) const override { return at(path).package; }
  std::string site_of(const std::string& path) const override { return path.starts_with("/site/") ? "/site" : ""; }
  std::vector<Wheel> wheels_listing(const std::string& path) const override { return at(path).wheels; }
  std::optional<SharedFile> as_shared_file(const std::string& path) const override {
    const std::vector<Wheel>& wheels = at(path).wheels;
    if (wheels.size() < 2) return std::nullopt;
    return SharedFile{wheels[0], {wheels.begin() + 1, wheels.end()}};
  }
  std::optional<DeletedFile> find_deleted(std::string_view name, const std::string& /*near*/) const override {
    return deleted && file_name(deleted->path) == name ? deleted : std::nullopt;
  }

  Paths process;
  Paths loaded_before;
  std::optional<DeletedFile> deleted;
  std::string python;
  std::string message;  // the loader's

 private:
  const File& at(const std::string& path) const {
    static const File missing = [] {
      File file;
      file.is_readable = false;
      return file;
    }();
    const auto found = files_.find(path);
    return found != files_.end() ? found->second : missing;
  }

  std::map<std::string, File> files_;
};

using Change = std::function<void(MemoryDisk& disk)>;

struct Case {
  const char* name;
  Change setting;
  Change evidence;
  Paths with;           // printed with the evidence. None if it must be silent
  const char* without;  // printed without it. Empty if it must be silent
};

void expect_text(const std::string& text, const Paths& parts) {
  EXPECT_EQ(text.empty(), parts.empty()) << text;
  for (const std::string& part : parts) EXPECT_TRUE(contains(text, part)) << part << " is not in\n" << text;
}

template <class Rule>
void check(const std::vector<Case>& cases, Rule rule) {
  const auto text_for = [&](const MemoryDisk& disk) {
    std::string text;
    for (const Finding& finding : rule(disk)) text += render(to_record(finding));
    return text;
  };
  for (const Case& each : cases) {
    SCOPED_TRACE(each.name);
    MemoryDisk disk;
    each.setting(disk);
    const std::string before = text_for(disk);
    expect_text(before, *each.without != '\0' ? Paths{each.without} : Paths());
    for (const std::string& part : each.with) EXPECT_FALSE(contains(before, part)) << part << " is in\n" << before;
    each.evidence(disk);
    expect_text(text_for(disk), each.with);
  }
}

const std::string app = "/app/libapp.so";

void check_load_failures(const std::vector<Case>& cases) {
  check(cases, [](const MemoryDisk& disk) {
    return std::vector{explain_load_failure(
        {disk, find_complaint(disk.message).value(), app, "/bin/host", disk.python, disk.loaded_before, disk.process})};
  });
}

Wheel wheel(const std::string& name, const std::string& version) { return {name + ".dist-info", name, version}; }

Change both(const Change& first, const Change& second) {
  return [=](MemoryDisk& disk) {
    first(disk);
    second(disk);
  };
}

Change install(const std::string& path, const Names& exports = {}) {
  return [=](MemoryDisk& disk) { disk[path].exports = exports; };
}

Change loading(const std::string& path, const Names& exports = {}) {
  return [=](MemoryDisk& disk) { disk.load(path).exports = exports; };
}

Change on_path(const std::string& path) {
  return [=](MemoryDisk& disk) { disk[path].path_entry = directory_name(path); };
}

Change with_run_path(const std::string& directory) {
  return [=](MemoryDisk& disk) { disk[app].run_directories = {directory}; };
}

Change overwriting(const std::string& path) {
  return [=](MemoryDisk& disk) { disk[path].wheels = {wheel("old_one", "1.0"), wheel("new_one", "2.0")}; };
}

const std::string reinstall = "run `pip install --force-reinstall --no-deps new-one==2.0`";

Change lacking(const char* name) {
  return [=](MemoryDisk& disk) {
    disk.load(app).needed = {name};
    disk.message = cat(name, ": cannot open shared object file: No such file or directory");
  };
}

TEST(MissingLibrary, Causes) {
  const Change plain = lacking("libdep.so.2");
  const Change deletion = [](MemoryDisk& disk) { disk.deleted = {"/site/dep/libdep.so.2", wheel("new_one", "2.0")}; };
  const Change copy = install("/opt/libdep.so.2");
  const char* unexplained = "install the package that provides libdep.so.2";
  check_load_failures({
      {"the driver's",
       both(plain, install("/opt/libcuda.so.1")),
       lacking("libcuda.so.1"),
       {"is part of the NVIDIA driver", "--gpus all"},
       unexplained},
      {"off the path", plain, copy, {"where:   /opt/libdep.so.2", "add /opt to LD_LIBRARY_PATH"}, unexplained},
      {"PyTorch would load it",
       both(plain, install("/site/nvidia/libdep.so.2")),
       install("/site/torch/libc10.so"),
       {"import torch first"},
       "help:    add /site/nvidia"},
      {"but not a part of cuDNN",
       both(both(plain, install("/site/nvidia/libdep.so.2")), install("/site/torch/libc10.so")),
       both(lacking("libcudnn_cnn.so.9"), install("/site/nvidia/libcudnn_cnn.so.9")),
       {"help:    add /site/nvidia"},
       "import torch first"},
      {"linked by its full path", both(plain, copy), lacking("/build/libdep.so.2"), {"by its full path"}, "add /opt"},
      {"deleted", plain, deletion, {"belongs to new_one 2.0 and has been deleted", reinstall}, unexplained},
      {"deleted from the run path",
       both(both(plain, deletion), copy),
       with_run_path("/site/dep"),
       {reinstall},
       "add /opt"},
      {"its user was overwritten", plain, overwriting(app), {"has overwritten the libapp.so", reinstall}, unexplained},
      {"another release", plain, install("/opt/libdep.so.1"), {"there is libdep.so.1, of another"}, unexplained},
      {"a dependency needs it",
       both(plain, [](MemoryDisk& disk) { disk[app].needed = {}; }),
       [](MemoryDisk& disk) { disk.load("/app/libmid.so").needed = {"libdep.so.2"}; },
       {"libmid.so needs"},
       "libapp.so needs"},
  });
}

TEST(MissingLibrary, OpenedByName) {
  const auto opening = [](const char* name) -> Change {
    return [=](MemoryDisk& disk) { disk.message = cat(name, ": cannot open shared object file: No such file"); };
  };
  const auto naming = [](const std::string& package) -> Change {
    return [=](MemoryDisk& disk) {
      const std::string path = cat("/site/", package, ".so");
      disk.loaded_before.push_back(path);
      disk[path].strings = {"libnvrtc.so.11.2"};
      disk[path].package = package + " 1.0";
      disk[path].wheels = {wheel(package, "1.0")};
    };
  };
  const Change other = both(opening("libnvrtc.so.11.2"), install("/site/nvidia/libnvrtc.so.12"));
  const char* nobody = "the program needs libnvrtc.so.11.2";
  check({{"another release", opening("libnvrtc.so.11.2"), other, {"found:   /site/nvidia/libnvrtc.so.12"}, nobody},
         {"a shorter name is no other release",
          both(opening("libcudnn_ops.so.9.1.0"), install("/lib/libcudnn_ops.so.9")),
          install("/old/libcudnn_ops.so.8"),
          {"there is libcudnn_ops.so.8"},
          "install the package that provides"},
         {"a package names it",
          other,
          naming("cupy_cuda11x"),
          {"cupy_cuda11x.so needs", "a build of the package cupy-cuda11x"},
          nobody},
         {"two packages name it", both(other, naming("one")), naming("two"), {nobody}, "one.so needs"}},
        [](const MemoryDisk& disk) {
          return std::vector{explain_load_failure(
              {disk, find_complaint(disk.message).value(), "", "/bin/host", "", disk.loaded_before})};
        });
}

TEST(MissingLibrary, ABuildForAnotherCudaHasOverwrittenItsUser) {
  const auto builds = [](const char* present, const char* lost) -> Change {
    return [=](MemoryDisk& disk) { disk[app].wheels = {wheel(present, "1.2"), wheel(lost, "1.2")}; };
  };
  const Change shared = both(lacking("libcudart.so.13"), builds("mover_cu13", "mover_cu12"));
  const Change cuda12 = install("/site/nvidia/libcudart.so.12");
  const Change blamed = both(shared, cuda12);
  const char* repair = "--no-deps mover-cu12==1.2";
  check_load_failures({
      {"the lost build's CUDA is here", shared, cuda12, {"mover_cu13 1.2 has overwritten", repair}, "cannot be found"},
      {"or on the path",
       both(shared, install("/opt/libcudart.so.12")),
       on_path("/opt/libcudart.so.12"),
       {repair},
       "of another release"},
      {"both are here", blamed, install("/site/nvidia/cu13/libcudart.so.13"), {"add /site/nvidia/cu13"}, repair},
      {"the other is only outside the environment",
       both(shared, install("/opt/libcudart.so.13")),
       cuda12,
       {repair},
       "add /opt"},
      {"the lost build is for a third", blamed, builds("mover_cu13", "mover_cu11"), {"of another release"}, repair},
      {"the library is not CUDA's", blamed, lacking("libdep.so.13"), {"install the package"}, repair},
      {"its number is not CUDA's",
       both(both(blamed, lacking("libnvrtc.so.11.2")), builds("cupy", "cupy_cuda12x")),
       builds("cupy_cuda11x", "cupy_cuda12x"),
       {"cupy-cuda12x==1.2"},
       "install the package"},
  });
}

const std::string old_dep = "/old/libdep.so.1";
const std::string new_dep = "/new/libdep.so.1";

Change lacking_version(const char* version) {
  return [=](MemoryDisk& disk) {
    disk.load(app).needed = {"libdep.so.1"};
    disk.load(old_dep);
    disk.message = cat(old_dep, ": version `", version, "' not found (required by ", app, ')');
  };
}

TEST(MissingVersion, Causes) {
  const Change plain = lacking_version("DEP_1.12");
  const Change newer = both(plain, [](MemoryDisk& disk) { disk[new_dep].versions = {"DEP_1.12", "GLIBC_2.99"}; });
  const Change shadowed = both(newer, on_path(old_dep));
  const Change loaded_early = [](MemoryDisk& disk) {
    disk.loaded_before = {old_dep};
    disk["/bin/host"].needed = {"libdep.so.1"};
  };
  check_load_failures({
      {"the newest that it has",
       plain,
       [](MemoryDisk& disk) {
         disk[old_dep].versions = {"DEP_1.10", "DEP_1.9", "OTHER_7"};
       },
       {"won:     /old/libdep.so.1 (up to DEP_1.10)"},
       "won:     /old/libdep.so.1\n"},
      {"a copy has it",
       both(plain, install(new_dep)),
       newer,
       {"LD_PRELOAD=/new/libdep.so.1"},
       "install a libdep.so.1 that has DEP_1.12"},
      {"glibc's", newer, lacking_version("GLIBC_2.99"), {"for this system's glibc"}, "LD_PRELOAD"},
      {"overwritten", plain, overwriting(old_dep), {"has overwritten the libdep.so.1", reinstall}, "install a libdep"},
      {"its own copy is shadowed", shadowed, with_run_path("/new"), {"remove /old from LD_LIBRARY_PATH"}, "LD_PRELOAD"},
      {"loaded already",
       both(shadowed, with_run_path("/new")),
       loaded_early,
       {"it was loaded already, for /bin/host", "LD_PRELOAD"},
       "remove /old"},
  });
}

Change lacking_symbol(const char* symbol, const char* dependency = "/old/libdep.so.1") {
  return [=](MemoryDisk& disk) {
    disk.load(dependency);
    disk.load(app).needed = {file_name(dependency)};
    disk[app].imports = {symbol};
    disk.message = cat(app, ": undefined symbol: ", symbol);
  };
}

TEST(MissingSymbol, Causes) {
  const Change plain = lacking_symbol("work");
  const Change shadowed = both(both(plain, install(new_dep, {"work"})), on_path(old_dep));
  const char* old_abi = "_Z5checkSs";
  const char* new_abi = "_Z5checkNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
  const char* unexplained = "which none of its dependencies defines";
  check_load_failures({
      {"not linked", plain, loading("/lib/libother.so", {"work"}), {"link libapp.so with libother.so"}, unexplained},
      {"the old string ABI", lacking_symbol(old_abi), loading(old_dep, {new_abi}), {"CXX11_ABI=1"}, unexplained},
      {"the new string ABI", lacking_symbol(new_abi), loading(old_dep, {old_abi}), {"CXX11_ABI=0"}, unexplained},
      {"another signature",
       both(lacking_symbol("_Z5checki"), loading(old_dep, {"_ZN5other5checkEl"})),
       loading(old_dep, {"_Z5checkl"}),
       {"another release of libdep.so.1", "found:   check(long)"},
       unexplained},
      {"Python's",
       lacking_symbol("Pyramid"),
       lacking_symbol("PyLong_New"),
       {"load libapp.so from Python"},
       unexplained},
      {"another Python's",
       lacking_symbol("_PyLong_New"),
       [](MemoryDisk& disk) { disk.python = "3.12"; },
       {"which Python 3.12 lacks"},
       "from Python"},
      {"a copy has it",
       both(plain, install(new_dep)),
       install(new_dep, {"work"}),
       {"won:     /old/libdep.so.1", "lost:    /new/libdep.so.1", "LD_PRELOAD=/new/libdep.so.1"},
       unexplained},
      {"its own copy is shadowed", shadowed, with_run_path("/new"), {"remove /old from LD_LIBRARY_PATH"}, "LD_PRELOAD"},
      {"overwritten", plain, overwriting(old_dep), {"is likely missing because old_one 1.0", reinstall}, unexplained},
      {"a CUDA family's",
       lacking_symbol("other", "/old/libnccl.so.2"),
       lacking_symbol("ncclNew", "/old/libnccl.so.2"),
       {"error[mixed-libraries]", "undefined symbol: ncclNew"},
       unexplained},
  });
}

TEST(MissingSymbol, PyTorchsCauses) {
  const std::string c10 = "/site/torch/libc10.so";
  const Change torch = [=](MemoryDisk& disk) { disk[c10].package = "torch 2.5"; };
  const Change plain = both(lacking_symbol("_ZN3c105checkESs"), torch);
  const char* other_release = "another PyTorch release than torch 2.5";
  check_load_failures({
      {"absent",
       lacking_symbol("_ZN3c115checkESs"),
       lacking_symbol("_ZN3c105checkESs"),
       {"no PyTorch was found"},
       "none of its dependencies"},
      {"another release", lacking_symbol("_ZN3c105checkESs"), torch, {other_release}, "no PyTorch was found"},
      {"not linked",
       plain,
       install("/site/torch/libtorch_cpu.so", {"_ZN3c105checkESs"}),
       {"link libapp.so with libtorch_cpu.so"},
       other_release},
      {"another string ABI",
       plain,
       install(c10, {"_ZN3c105checkENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"}),
       {"CXX11_ABI=1"},
       other_release},
      {"a CPU build", plain, lacking_symbol("_ZN3c104cuda4syncEv"), {"is a build without CUDA"}, other_release},
      {"a CUDA build",
       both(lacking_symbol("_ZN3c104cuda4syncEv"), torch),
       install("/site/torch/libc10_cuda.so"),
       {other_release},
       "is a build without CUDA"},
  });
}

TEST(StaticTls, Causes) {
  const Change plain = [](MemoryDisk& disk) {
    disk.load(app).tls_bytes = 4000;
    disk.load("/lib/libgomp.so.1").tls_bytes = 9000;
    disk.message = app + ": cannot allocate memory in static TLS block";
  };
  check_load_failures({
      {"others hold some",
       plain,
       [](MemoryDisk& disk) { disk["/lib/libgomp.so.1"].wants_static_tls = true; },
       {"holders: libgomp.so.1 (9000 bytes)", "optional_static_tls=32768"},
       "optional_static_tls=16384"},
      {"an allocator", plain, install(app, {"malloc"}), {"--allocator /app/libapp.so --"}, "LD_PRELOAD=/app/libapp.so"},
      {"a known allocator",
       both(plain, install(app, {"malloc"})),
       install(app, {"malloc", "mallctl"}),
       {"--allocator jemalloc --"},
       "--allocator /app"},
  });
}

TEST(ExecutableStack, Causes) {
  const auto refused = [](const char* reason) -> Change {
    return [=](MemoryDisk& disk) {
      disk.message = cat("libdep.so.1: cannot enable executable stack as shared object requires: ", reason);
    };
  };
  const auto asking = [](const std::string& path) -> Change {
    return [=](MemoryDisk& disk) { disk[path].wants_executable_stack = true; };
  };
  const Change plain = refused("Invalid argument");
  const Change known = both(both(plain, loading(old_dep)), asking(old_dep));
  const Change second = both(loading("/app/lib two.so"), asking("/app/lib two.so"));
  check_load_failures({
      {"a dependency",
       both(plain, loading(old_dep)),
       asking(old_dep),
       {"execstack /old/libdep.so.1`"},
       "execstack libdep.so.1`"},
      {"an installed copy",
       both(plain, install(new_dep)),
       asking(new_dep),
       {"execstack /new/libdep.so.1`"},
       "execstack libdep.so.1`"},
      {"a second file", known, second, {"libdep.so.1 '/app/lib two.so'`"}, "libdep.so.1`"},
      {"which has loaded",
       both(known, second),
       [](MemoryDisk& disk) { disk.loaded_before = {"/app/lib two.so"}; },
       {"libdep.so.1`"},
       "two.so"},
      {"SELinux", known, refused("Permission denied"), {"security policy", "noexecstack"}, "glibc.rtld.execstack=2"},
  });
}

void check_process(const std::vector<Case>& cases) {
  check(cases, [](const MemoryDisk& disk) { return find_mixed_libraries(disk, disk.process, Severity::error); });
}

TEST(MixedLibraries, AMissingFunction) {
  const char* nccl = "/old/libnccl.so.2";
  const Change plain = lacking_symbol("ncclNew", nccl);
  const Change own_copy = both(plain, install("/app/libnccl.so.2", {"ncclNew"}));
  const char* unexplained = "install the NCCL release that libapp.so was built for\n";
  check_process({
      {"none has it", both(plain, loading(nccl, {"ncclNew"})), loading(nccl), {"error[mixed", unexplained}, ""},
      {"nvJitLink's",
       lacking_symbol("other", "/old/libnvJitLink.so.12"),
       lacking_symbol("__nvJitLinkCreate_12_4", "/old/libnvJitLink.so.12"),
       {"another nvJitLink release"},
       ""},
      {"on the path", plain, on_path(nccl), {"in place of the one in /old"}, unexplained},
      {"a copy beside it", plain, own_copy, {"lost:    /app/libnccl.so.2", "put /app first"}, unexplained},
      {"a copy on its run path",
       both(plain, install("/new/libnccl.so.2", {"ncclNew"})),
       with_run_path("/new"),
       {"put /new first"},
       unexplained},
      {"a copy that is shadowed", own_copy, on_path(nccl), {"remove /old from LD_LIBRARY_PATH"}, "put /app first"},
      {"a copy in a neighbouring wheel",
       [=](MemoryDisk& disk) {
         disk.load(nccl);
         File& user = disk.load("/site/nvidia/cusolver/lib/libcusolver.so.11");
         user.needed = {"libnccl.so.2"};
         user.imports = {"ncclNew"};
       },
       install("/site/nvidia/nccl/lib/libnccl.so.2", {"ncclNew"}),
       {"put /site/nvidia/nccl/lib first"},
       "install the"},
      {"overwritten",
       plain,
       overwriting(nccl),
       {"won:     /old/libnccl.so.2 (old_one 1.0)", "lost:    the file of new_one 2.0", reinstall},
       unexplained},
      {"a name in another style",
       lacking_symbol("my_nccl_call", nccl),
       install("/app/libnccl.so.2", {"my_nccl_call"}),
       {"put /app first"},
       ""},
      {"a wrapper has it", plain, loading("/lib/libwrapper.so", {"ncclNew"}), {}, unexplained},
      {"the file was replaced", plain, [=](MemoryDisk& disk) { disk[nccl].is_readable = false; }, {}, unexplained},
      {"a member is not loaded",
       plain,
       [](MemoryDisk& disk) { disk[app].needed.emplace_back("libnccl.so.3"); },
       {},
       unexplained},
  });
}

TEST(MixedLibraries, MixedReleases) {
  const std::string main = "/own/libcudnn.so.9", part = "/old/libcudnn_cnn.so.9", own_part = "/own/libcudnn_cnn.so.9";
  const auto release = [](const std::string& path, const char* ending) -> Change {
    return [=](MemoryDisk& disk) { disk.load(path).link_to = path + ending; };
  };
  const auto package = [](const std::string& path, const char* name) -> Change {
    return [=](MemoryDisk& disk) { disk.load(path).package = name; };
  };
  const auto build = [](const std::string& path, const char* id, size_t size) -> Change {
    return [=](MemoryDisk& disk) {
      disk[path].build_id = id;
      disk[path].size = size;
    };
  };
  const Change spread = both(loading(main), loading(part));
  const Change mixed = both(release(main, ".1.0"), release(part, ".5.1"));
  const char* conflict = "warning[mixed-libraries]: libcudnn.so.9 (9.1.0) gets libcudnn_cnn.so.9 from another install";
  check_process({
      {"by file names",
       both(release(main, ".1.0"), release(part, ".1.0")),
       mixed,
       {conflict, "won:     /old/libcudnn_cnn.so.9 (9.5.1)", "uninstall the cuDNN in /old"},
       ""},
      {"by packages",
       both(package(main, "torch 2.5.0"), release(part, ".5.1")),
       package(main, "nvidia_cudnn_cu12 9.1.0.70"),
       {conflict},
       ""},
      {"by build IDs",
       both(spread, both(build(part, "a", 1), build(own_part, "a", 2))),
       build(own_part, "b", 1),
       {"likely of another", "put /own first"},
       ""},
      {"by sizes",
       both(spread, both(build(part, "", 1), build(own_part, "b", 1))),
       build(own_part, "b", 2),
       {"likely of another"},
       ""},
      {"a later install has every part", mixed, build(own_part, "", 1), {}, conflict},
      {"it lacks one", both(mixed, build(own_part, "", 1)), install("/own/libcudnn_adv.so.9"), {conflict}, ""},
      {"it is earlier", both(mixed, build(own_part, "", 1)), release(part, ".0.0"), {conflict}, ""},
      {"one part is its own",
       both(both(mixed, build(own_part, "", 1)), install("/old/libcudnn_ops.so.9")),
       loading("/own/libcudnn_ops.so.9"),
       {conflict},
       ""},
      {"two whole sets", mixed, loading(own_part), {}, conflict},
      {"another major version",
       both(release(main, ".1.0"), release("/old/libcudnn_cnn.so.8", ".9.7")),
       mixed,
       {conflict},
       ""},
      {"cuBLAS",
       release("/own/libcublas.so.12", ".8.4"),
       release("/old/libcublasLt.so.12", ".1.3"),
       {"of another cuBLAS release"},
       ""},
  });
  MemoryDisk disk;
  both(mixed, release("/old/libcudnn_ops.so.9", ".5.1"))(disk);
  EXPECT_EQ(find_mixed_libraries(disk, disk.process, Severity::error).size(), 1U);  // one directory is to blame
}

TEST(OlderFamily, ShadowsTheCopyOnItsUsersRunPath) {
  const std::string own = "/own/libcudnn.so.9", other = "/old/libcudnn.so.9";
  const auto release = [](const std::string& path, const char* ending) -> Change {
    return [=](MemoryDisk& disk) { disk[path].link_to = path + ending; };
  };
  const auto pair = [&](const std::string& name, const char* winner, const char* loser) {
    const Change process = both(both(loading(app), with_run_path("/own")), loading("/old/" + name));
    return both(both(process, on_path("/old/" + name)),
                both(release("/old/" + name, winner), release("/own/" + name, loser)));
  };
  const Change older = pair("libcudnn.so.9", ".9.0", ".10.2");
  const auto bundled = [&](uint32_t number) {
    return both(release(own, ""), [=](MemoryDisk& disk) { disk[own].constant = number; });
  };
  const char* found =
      "warning[mixed-libraries]: libapp.so gets cuDNN 9.9.0 from another install, in place of its own 9.10.2";
  check({{"a newer one",
          pair("libcudnn.so.9", ".11.0", ".10.2"),
          older,
          {found, "won:     /old/libcudnn.so.9 (9.9.0)", "lost:    /own/libcudnn.so.9 (9.10.2)",
           "remove /old from LD_LIBRARY_PATH"},
          ""},
         {"the same release", older, release(other, ".10.2"), {}, found},
         {"an earlier patch", older, release(other, ".10.0"), {}, found},
         {"an unknown release", older, release(other, ""), {}, found},
         {"a release that only the code tells", both(older, bundled(7)), bundled(91002), {found}, ""},
         {"no variable led to it", older, [=](MemoryDisk& disk) { disk[other].path_entry = ""; }, {}, found},
         {"the newer is on no run path", older, with_run_path("/app"), {}, found},
         {"both are loaded", older, loading(own), {}, found},
         {"a split family has its own finding",
          older,
          both(loading("/own/libcudnn_ops.so.9"), release("/own/libcudnn_ops.so.9", ".10.2")),
          {},
          found},
         {"the library that links it is named",
          older,
          [](MemoryDisk& disk) {
            disk.load("/app/libuser.so").needed = {"libcudnn.so.9"};
            disk["/app/libuser.so"].run_directories = {"/own"};
          },
          {"libuser.so gets"},
          found},
         {"cuBLAS, and not NCCL",
          pair("libnccl.so.2", ".18.1", ".21.5"),
          pair("libcublas.so.12", ".1.3", ".8.4"),
          {"gets cuBLAS 12.1.3"},
          ""}},
        [](const MemoryDisk& disk) { return find_older_families(disk, disk.process); });
}

TEST(Overwrite, IsBlamedOnlyIfTheLostFileWouldHaveServed) {
  const Wheel older = wheel("older", "1.9"), newer = wheel("newer", "1.10");
  const auto requiring = [](const char* name, bool is_extra = false) {
    return Wheel{"app.dist-info", "app", "1", "", {{name, false, is_extra}}};
  };
  const std::vector<std::tuple<std::vector<Wheel>, std::vector<Wheel>, std::string>> cases = {
      // The library's wheels, its user's, and the one to reinstall.
      {{older}, {}, ""},
      {{older, newer}, {}, "newer"},
      {{newer, older}, {}, ""},
      {{newer, older}, {requiring("older")}, "older"},
      {{newer, older}, {requiring("older", true)}, ""},
      {{older, newer}, {requiring("older")}, ""},
      {{newer, older}, {older}, "older"},
      {{newer, older}, {newer, older}, ""},
  };
  for (const auto& each : cases) {
    const auto& [of_library, of_user, blamed] = each;
    MemoryDisk disk;
    disk[old_dep].wheels = of_library;
    disk[app].wheels = of_user;
    const auto overwrite = overwrite_behind(disk, old_dep, app);
    EXPECT_EQ(overwrite ? overwrite->lost.name : "", blamed) << "row " << &each - cases.data();
  }
}

TEST(Overwrite, IsRepairedWithTheToolThatInstalledTheWheel) {
  Wheel odd = wheel("My_Pkg", "1!2");
  EXPECT_EQ(reinstall_command(odd), "pip install --force-reinstall --no-deps 'my-pkg==1!2'");
  EXPECT_EQ(uninstall_command(odd), "pip uninstall -y my-pkg");
  odd.installer = "uv";
  EXPECT_EQ(reinstall_command(odd), "uv pip install --reinstall --no-deps 'my-pkg==1!2'");
  EXPECT_EQ(uninstall_command(odd), "uv pip uninstall my-pkg");
}

TEST(RunPath, Causes) {
  const auto entry = [](const char* text) -> Change { return [=](MemoryDisk& disk) { disk.message = text; }; };
  const char* stubs = "error[stale-rpath]";
  const char* gone = "note[stale-rpath]";
  check(
      {
          {"stubs",
           both(entry("/sdk/stubs"), install("/sdk/stubs/libx.so")),
           install("/sdk/stubs/libcuda.so"),
           {stubs},
           ""},
          {"beside the file", entry("$ORIGIN/stubs"), install("/app/stubs/libcuda.so.1"), {stubs}, ""},
          {"another machine's stubs", entry("/sdk/stubs"), entry("/sdk/lib64/stubs"), {stubs}, gone},
          {"a directory that is gone", entry("/build"), install("/build/libx.so"), {}, gone},
          {"a variable", entry("/build"), entry("/build/$LIB"), {}, gone},
      },
      [](const MemoryDisk& disk) { return check_run_path(disk, app, {disk.message}); });
}

TEST(Complaint, IsFoundInsideOtherText) {
  using enum Complaint::Kind;
  const std::vector<std::tuple<const char*, Complaint::Kind, const char*, const char*>> cases = {
      {"Error: could not load 'libx.so.1: cannot open shared object file: No such file", missing_library, "libx.so.1",
       ""},
      {"first\nOSError: /a b/libx.so: undefined symbol: work.", missing_symbol, "/a b/libx.so", "work"},
      {"/libx.so: symbol work, version V_1 not defined in file liby.so", missing_symbol, "/libx.so", "work"},
      {"/liby.so: version `V_2' not found (required by /libx.so)", missing_version, "/liby.so", "V_2"},
  };
  for (const auto& [message, kind, file, what] : cases) {
    const Complaint found = find_complaint(message).value();
    EXPECT_EQ(std::tie(found.kind, found.file, found.what), std::tie(kind, file, what)) << message;
  }
  EXPECT_FALSE(find_complaint("libx.so: cannot open shared object file: Permission denied"));
}

TEST(Complaint, OfCudnnCountsOnlyAtTheEndOfTheOutput) {
  for (const std::string line : {"Unable to load any of {libcudnn_cnn.so.9.1, libcudnn_cnn.so.9, libcudnn_cnn.so}",
                                 "Could not load library libcudnn_cnn.so.9. Error: libcudnn_cnn.so.9: cannot open "
                                 "shared object file: No such file"}) {
    EXPECT_EQ(find_cudnn_complaint(line + "\nAborted\n").value().file, "libcudnn_cnn.so.9");
    EXPECT_FALSE(find_cudnn_complaint(line + "\nand\nthen\nmore\n"));
  }
}

TEST(NvidiaLibraries, AreToldFromTheirNamesakes) {
  const std::vector<std::tuple<bool (*)(std::string_view), Names, Names>> cases = {
      {is_in_checked_family,
       {"/a/libcudnn.so.9", "libcudnn_adv.so.9.1", "libcublasLt.so.12", "libnvJitLink.so", "libnccl.so.2"},
       {"libnccl-net.so", "libcublas-1a2b3c.so.12", "libcublasMp.so.0", "libcudart.so.12", "/libcudnn.so.9/x", ""}},
      {has_nvidias_kernels,
       {"libcublasLt-1a2b.so.12", "libcufft_static.a", "libnppig.so.12", "libnccl_static.a"},
       {"libncclx.so", "libcudart.so.12", "cublas.so"}},
      {is_driver_library, {"libcuda.so.1", "libnvidia-ml.so.1"}, {"libcudart.so.12"}},
      {is_nvrtc, {"libnvrtc.so.12", "libnvrtc-1a2b.so.12"}, {"libnvrtc-builtins.so.12.4", "libnvrtc_static.a"}},
      {is_main_cudnn, {"libcudnn.so.9", "/a/libcudnn-463fd6d5.so.8.9.7"}, {"libcudnn_cnn.so.9", "libcudnn.so"}},
  };
  for (const auto& [test, members, others] : cases) {
    for (const std::string_view name : members) EXPECT_TRUE(test(name)) << name;
    for (const std::string_view name : others) EXPECT_FALSE(test(name)) << name;
  }
}

// python/gpushim/_notes.py asks for the table only when a word starts so.
TEST(NvidiaLibraries, ThoseNamedInErrorsStartAlike) {
  const Names stems = nvidia_stems_with(NvidiaLibrary::named_in_errors);
  EXPECT_FALSE(stems.empty());
  for (const std::string_view stem : stems) EXPECT_TRUE(starts_with_any(stem, {"cu", "nc"})) << stem;
}

}  // namespace
}  // namespace gpushim::rules::library_tests
