// Judges each loaded library against each GPU in use, from headers alone, before any of its kernels is needed.
//
// This is the only warning that a CUDA 11 program can get, since that runtime hands its images to the driver through a
// private table.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/files.h"
#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/images/findings.h"
#include "model/images/ptx_repair.h"
#include "model/options/current.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/images/loaded_code.h"
#include "preload/journal/journal.h"
#include "preload/loader/address_map.h"

namespace gpushim::guards {
namespace {

using image::Verdict;

// On a cold network file system each entry's header is a read of its own. So these many are read past the first usable
// image: to find out which toolkit made the library, and then, if that gives cause, to judge the rest.
constexpr size_t max_to_first_ptx = 512;
constexpr size_t max_when_suspect = 8192;

struct Checked {
  std::set<int> archs;
  std::map<uintptr_t, std::set<int>> files;  // by their start
};

constinit Shared<Checked> checked;

// Says when enough of a library has been read.
class Reader {
 public:
  explicit Reader(const image::Target& target) : target_(target) {}

  bool operator()(const image::Image& fatbin, const image::Group* group) {
    for (const image::Entry& entry : fatbin.entries) {
      if (entry.kind == image::Kind::ptx) newest_isa_ = std::max(newest_isa_.value_or(entry.isa), entry.isa);
    }
    if (is_usable(best_)) past_usable_ += fatbin.entries.size();
    if (group != nullptr) best_ = std::max(best_, fit(fatbin, target_));
    const auto is_unreadable = [&](const image::Entry& entry) {
      return fit(entry, target_) == image::Fit::form_too_new;
    };
    has_unreadable_ = has_unreadable_ || std::ranges::any_of(fatbin.entries, is_unreadable);
    if (best_ != image::Fit::native || has_unreadable_) return past_usable_ < max_when_suspect;
    if (!target_.driver) return false;
    if (!newest_isa_) return past_usable_ < max_to_first_ptx;
    return *target_.driver < first_cuda_for(*newest_isa_) && past_usable_ < max_when_suspect;
  }

 private:
  image::Target target_;
  image::Fit best_ = image::Fit::wrong_arch;
  std::optional<image::Version> newest_isa_;
  size_t past_usable_ = 0;
  bool has_unreadable_ = false;
};

bool is_worth_telling(const rules::LibraryVerdict& verdict, bool read_in_full) {
  // Other kinds of `partial` take the kernels' names to tell from optional kernels.
  if (verdict.overall == Verdict::partial) {
    return read_in_full && (verdict.fit == image::Fit::ptx_too_new || verdict.fit == image::Fit::form_too_new);
  }
  return verdict.overall == Verdict::jit || verdict.overall == Verdict::unrunnable;
}

// NVIDIA's libraries choose among their own kernels, and PyTorch loads them all whether or not a job calls them.
bool may_never_be_called(rules::Builder builder, const rules::LibraryVerdict& verdict) {
  return (builder == rules::Builder::nvidia && verdict.overall != Verdict::jit) ||
         rules::is_side_library(verdict.entries, verdict.fit);
}

Severity severity_of(rules::Builder builder, const rules::LibraryVerdict& verdict) {
  if (may_never_be_called(builder, verdict)) return Severity::note;
  return verdict.overall == Verdict::jit ? rules::severity_of_jit(verdict) : Severity::warning;
}

void check(const loader::Mapping& mapping, const driver::Device& device, const image::Target& target,
           sys::OpenFiles* hosts_files, bool in_load_hook) {
  if (!checked.lock()->files[mapping.header].insert(device.arch).second) return;
  std::optional<rules::LibraryVerdict> verdict;
  rules::Builder builder = rules::Builder::other;
  bool is_loud = false;
  CautiousUnpacker unpacker;
  // Payloads are opened only to make sure of a warning, and never inside a load.
  const image::Unpack unpack = [&](const image::Entry& entry) {
    return is_loud && !in_load_hook ? unpacker.as_function()(entry) : std::nullopt;
  };
  const auto judge = [&](const LoadedCode& code) {
    verdict = rules::judge(code.library, target);
    if (verdict && !is_worth_telling(*verdict, code.in_full)) verdict.reset();
    // Each image is healed when it is used, or its refusal says why not.
    if (verdict && verdict->fit == image::Fit::ptx_too_new && options().heal_ptx && rules::would_heal(*verdict, target))
      verdict.reset();
  };
  const auto use = [&](const LoadedCode& code) {
    builder = code.builder;
    judge(code);
    is_loud = verdict && severity_of(builder, *verdict) != Severity::note;
    if (is_loud) {
      code.library.drop_groups_without_kernels();
      judge(code);
    }
    if (verdict) verdict->kernels = code.library.main_kernels(std::exchange(verdict->failing, {}));
  };
  const Source source = read_loaded_code(mapping, hosts_files, Reader(target), use, unpack);
  if (source == Source::none && loader::live_file_at(mapping.header)) {
    journal::add_gap(cat("the GPU code of ", mapping.path(), " could not be read"));
  }
  if (!verdict) return;

  rules::UnfitCode unfit;
  unfit.subject = {mapping.path(), {}, device.label(), target, builder};
  unfit.verdict = std::move(*verdict);
  // Once the file has changed, whatever package has its path is not the one that was loaded.
  unfit.wants_package = source == Source::file;
  Finding finding = plain_finding(unfit, severity_of(builder, unfit.verdict));
  if (may_never_be_called(builder, unfit.verdict)) finding.summary += ", which matters only if it is called";
  finding.details.insert(finding.details.end(), {{"device", device.index}, {"gpu_uuid", device.uuid}});
  journal::record(std::move(finding), facts_of(unfit));
}

class WholeLibraries final : public Guard {
  void device_used(const driver::Device& device) const override {
    if (!checked.lock()->archs.insert(device.arch).second) return;
    const image::Target target = driver::target_of(device);
    sys::OpenFiles hosts_files;
    for (const loader::Mapping& mapping : loader::loaded_files()) {
      if (loader::live_file_at(mapping.header)) contained([&] { check(mapping, device, target, &hosts_files, false); });
    }
  }

  void unloaded(const loader::Object& object) const override { checked.lock()->files.erase(object.elf.start()); }

  void loaded(const loader::Load& load) const override {
    sys::OpenFiles hosts_files;
    for (const int index : driver::activity().devices_told) {
      const auto device = driver::known_device(index);
      if (!device) continue;
      const image::Target target = driver::target_of(*device);
      for (const loader::Object* object : load.objects) {
        const auto mapping = loader::file_at(object->elf.end() - 1);
        // The loader has just opened and closed a file that it is loading, so the host has no lock on it to lose.
        if (mapping)
          contained([&] { check(*mapping, *device, target, load.in_progress ? nullptr : &hosts_files, true); });
      }
    }
  }
};

}  // namespace

const Guard& whole_libraries() {
  static constinit const WholeLibraries instance;
  return instance;
}

}  // namespace gpushim::guards
