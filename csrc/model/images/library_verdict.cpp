#include "model/images/library_verdict.h"

#include <algorithm>
#include <set>

namespace gpushim::rules {
namespace {

using image::Entry;
using image::Fit;
using image::Group;
using image::Kind;
using image::Library;
using image::Target;
using image::Verdict;

// A library has no use for PTX that is this many times smaller than the rest of its code. cuTENSOR 2.8 has 5 KB for
// compute_50 beside 360 MB for later GPUs. The smallest share seen of a supported GPU is 1 in 37, in cuBLASLt.
constexpr uint64_t stub_factor = 10'000;

// Three quarters or more. A mere majority would be too little: vLLM keeps that much as PTX, for one kind of model.
bool is_bulk(uint64_t size, uint64_t rest) { return size / 3 >= rest; }

// The groups of a library against one target. `with_doubtful` counts those that may have no kernels.
class LibraryOnGpu {
 public:
  LibraryOnGpu(const Library& library, const Target& target, bool with_doubtful) : library_(library), target_(target) {
    for (const Group* group : library.groups()) {
      if (group->is_link_input && library.is_device_linked()) {
        inputs_.push_back(group);
      } else if (with_doubtful || group->has_kernels()) {
        groups_.push_back(group);
      }
    }
    if (groups_.empty() && !inputs_.empty()) judge_by_inputs();
    drop_stubs();
  }

  [[nodiscard]] OptionalFatbins optional_fatbins() const {
    std::vector<const Group*> running = groups_;
    std::erase_if(running, [&](const Group* group) { return !is_usable(fit_of(*group)); });
    return {library_, target_.arch, groups_, running};
  }

  [[nodiscard]] std::optional<LibraryVerdict> judge(Extent extent) const {
    if (groups_.empty()) return std::nullopt;
    LibraryVerdict whole{Verdict::unknown, Fit::wrong_arch};
    for (const Group* group : groups_) {
      whole.fit = std::max(whole.fit, fit_of(*group));
      if (fit_of(*group) == Fit::jit) whole.ptx_size += group->ptx_size;
    }
    for (const Group* input : inputs_) whole.ptx_size += input->ptx_size;
    for (const Group* group : groups_) include(*group, whole);
    whole.overall = verdict_of(whole.fit);
    whole.links_cubins = links_cubins();
    if (!is_usable(whole.fit)) return whole;

    OptionalFatbins optional_ones = optional_fatbins();
    if (extent == Extent::whole) optional_ones.limit_extras();
    std::optional<LibraryVerdict> failing;
    for (const Group* group : groups_) {
      const Fit own = fit_of(*group);
      if (is_usable(own)) continue;
      const auto optional = optional_ones.includes(group->image, own, group);
      if (optional == true) continue;
      if (!optional || own == Fit::unknown) {
        whole.overall = Verdict::unknown;
        continue;
      }
      // One reason is told. Those that a newer driver would cure come first, as a live process acts on them.
      if (!failing || own > failing->fit) failing = {Verdict::partial, own};
      if (failing->fit != own) continue;
      include(*group, *failing);
      failing->links_cubins = whole.links_cubins;
      failing->failing.push_back(group);
    }
    if (failing) return failing;
    // A library that dispatches may never ask for its PTX.
    if (extent == Extent::whole && whole.overall == Verdict::native && is_mostly_jit() && !optional_ones.dispatches()) {
      whole.overall = Verdict::jit;
      whole.entries.clear();
      for (const Group* group : groups_) {
        if (fit_of(*group) == Fit::jit) include(*group, whole);
      }
    }
    return whole;
  }

  // Of the fatbins that fit so.
  [[nodiscard]] uint64_t size_of(Fit wanted) const {
    uint64_t size = 0;
    for (const Group* group : groups_) size += fit_of(*group) == wanted ? group->code_size : 0;
    return size;
  }

 private:
  [[nodiscard]] bool is_mostly_jit() const {
    return size_of(Fit::jit) != 0 && is_bulk(size_of(Fit::jit), size_of(Fit::native));
  }

  [[nodiscard]] bool links_cubins() const {
    return library_.is_device_linked() && std::ranges::any_of(library_.groups(), [&](const Group* group) {
             return group->is_link_input && fit(group->image, target_) == Fit::native;
           });
  }

  // A link of nothing but PTX leaves no cubin. The driver needs every input then, so the worst decides: libcudadevrt's
  // cubins, which may be among them, do not make the rest run.
  void judge_by_inputs() {
    std::swap(groups_, inputs_);
    const auto own_fit = [&](const Group* group) { return fit_of(*group); };
    const Fit worst = own_fit(std::ranges::min(groups_, {}, own_fit));
    std::erase_if(groups_, [&](const Group* group) { return own_fit(group) != worst; });
  }

  // Where no cubin fits, a stub with PTX must not make the library look as if it ran, or would on a newer driver.
  void drop_stubs() {
    const auto fits = [&](const Group* group) { return fit_of(*group) != Fit::wrong_arch; };
    uint64_t fitting = 0;
    uint64_t rest = 0;
    for (const Group* group : groups_) {
      const Fit own = fit_of(*group);
      if (own == Fit::native || own == Fit::unknown || own == Fit::form_too_new) return;
      if (own != Fit::wrong_arch) fitting += group->code_size;
      if (own == Fit::wrong_arch && !is_specialised(group->image.entries)) rest += group->code_size;
    }
    if (fitting < rest / stub_factor) std::erase_if(groups_, fits);
  }

  // The result of a device link has cubins alone. For another GPU the driver links the inputs again.
  [[nodiscard]] bool is_linked(const Group& group) const {
    return !inputs_.empty() && std::ranges::count(group.image.entries, Kind::ptx, &Entry::kind) == 0 &&
           std::ranges::any_of(inputs_, [&](const Group* input) {
             return std::ranges::includes(archs_of(input->image), archs_of(group.image));
           });
  }

  [[nodiscard]] Fit fit_of(const Group& group) const {
    const Fit own = fit(group.image, target_);
    if (own == Fit::native || !is_linked(group)) return own;
    Fit best_ptx = Fit::wrong_arch;
    Fit worst_input = Fit::native;
    for (const Group* input : inputs_) {
      worst_input = std::min(worst_input, fit(input->image, target_));
      for (const Entry& entry : input->image.entries) {
        if (entry.kind == Kind::ptx) best_ptx = std::max(best_ptx, fit(entry, target_));
      }
    }
    return std::max(own, std::min(best_ptx, worst_input));
  }

  void include(const Group& group, LibraryVerdict& verdict) const {
    auto& entries = verdict.entries;
    entries.insert(entries.end(), group.image.entries.begin(), group.image.entries.end());
    // The inputs' PTX is of no use, and would only confuse, when one of them has none.
    if (fit_of(group) == Fit::wrong_arch || !is_linked(group)) return;
    for (const Entry& entry : library_.all_entries()) {
      if (entry.kind == Kind::ptx) entries.push_back(entry);
    }
  }

  const Library& library_;
  const Target& target_;
  std::vector<const Group*> groups_;
  std::vector<const Group*> inputs_;
};

bool fails(Verdict verdict) { return verdict == Verdict::partial || verdict == Verdict::unrunnable; }

}  // namespace

std::optional<LibraryVerdict> judge(const Library& library, const Target& target, Extent extent) {
  if (library.damage()) return LibraryVerdict{};
  auto sure = LibraryOnGpu(library, target, false).judge(extent);
  if (std::ranges::all_of(library.groups(), &Group::has_kernels)) return sure;

  // A verdict stands if it holds whether or not the fatbins that could not be opened have kernels.
  auto wider = LibraryOnGpu(library, target, true).judge(extent);
  if (!sure) {
    if (fails(wider->overall)) wider->overall = Verdict::unknown;
    return wider;
  }
  if (sure->overall == wider->overall) return sure;
  if (fails(sure->overall) && fails(wider->overall)) return wider;
  sure->overall = Verdict::unknown;
  return sure;
}

OldestDrivers oldest_drivers_for(const Library& library, int arch, image::Version floor) {
  std::set<image::Version> candidates;
  for (const Entry& entry : library.all_entries()) candidates.insert(std::max(floor, need_of(entry).cuda));
  OldestDrivers oldest;
  for (const image::Version driver : candidates) {
    const Target target{arch, driver};
    const auto verdict = judge(library, target);
    if (!verdict || verdict->overall == Verdict::unrunnable || verdict->overall == Verdict::unknown) continue;
    if (verdict->fit != Fit::ptx_too_new && verdict->fit != Fit::form_too_new) {
      return {oldest.for_bulk.value_or(driver), driver};
    }
    const LibraryOnGpu code(library, target, true);
    const bool lacks_bulk = is_bulk(code.size_of(verdict->fit), code.size_of(Fit::native) + code.size_of(Fit::jit));
    if (!oldest.for_bulk && !lacks_bulk) oldest.for_bulk = driver;
  }
  return oldest;
}

OptionalFatbins optional_fatbins(const Library& library, const Target& target) {
  return LibraryOnGpu(library, target, true).optional_fatbins();
}

}  // namespace gpushim::rules
