#include "image/judgement.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"

namespace gpushim::image {
namespace {

constexpr size_t min_sets_to_dispatch = 4;
constexpr size_t max_names = 256;
constexpr size_t max_name_size = 4096;

std::set<int> archs_of(const Image& image) {
  std::set<int> archs;
  for (const Entry& entry : image.entries) archs.insert(entry.arch);
  return archs;
}

bool names_an_arch(std::string_view symbol) {
  constexpr std::array generations = {"maxwell", "pascal", "volta", "turing", "ampere", "hopper", "blackwell"};
  const std::string name = lower(symbol.substr(0, max_name_size));
  if (std::ranges::any_of(generations, [&](const char* word) { return name.find(word) != std::string::npos; })) {
    return true;
  }
  for (size_t at = name.find("sm"); at != std::string::npos; at = name.find("sm", at + 1)) {
    auto rest = std::string_view(name).substr(at + 2);
    if (rest.starts_with('_')) rest.remove_prefix(1);
    if (take_number(rest).value_or(0) >= 30) return true;
  }
  return false;
}

std::optional<bool> is_named_for_arch(const Group& group, const Library& library) {
  std::optional<bool> all_named = group.has_kernels() ? std::optional(true) : std::nullopt;
  for (const Entry& sample : group.samples) {
    const auto names = library.kernels_of(sample, max_names);
    if (!names) {
      all_named = std::nullopt;
    } else if (!names->empty() && 2 * std::ranges::count_if(*names, names_an_arch) <= std::ssize(*names)) {
      return false;
    }
  }
  return all_named;
}

// The groups of a library against one target.
class Trial {
 public:
  Trial(const Library& library, const Target& target, bool with_doubtful) : library_(library), target_(target) {
    for (const Group* group : library.groups()) {
      if (group->is_link_input && library.is_device_linked()) {
        inputs_.push_back(group);
      } else if (with_doubtful || group->has_kernels()) {
        groups_.push_back(group);
      }
    }
    // A link of nothing but PTX leaves no cubin.
    if (groups_.empty()) std::swap(groups_, inputs_);
    for (const Group* group : groups_) {
      if (is_usable(fit_of(*group))) running_.push_back(archs_of(group->image));
    }
  }

  [[nodiscard]] std::optional<Judgement> judge() const {
    if (groups_.empty()) return std::nullopt;
    Judgement whole{Verdict::unknown, Fit::wrong_arch};
    for (const Group* group : groups_) {
      whole.fit = std::max(whole.fit, fit_of(*group));
      if (fit_of(*group) == Fit::jit) whole.ptx_size += group->ptx_size;
    }
    for (const Group* input : inputs_) whole.ptx_size += input->ptx_size;
    for (const Group* group : groups_) include(*group, whole);
    whole.verdict = verdict_of(whole.fit);
    if (!is_usable(whole.fit)) return whole;

    std::optional<Judgement> failing;
    for (const Group* group : groups_) {
      const Fit own = fit_of(*group);
      if (is_usable(own)) continue;
      const auto optional = is_optional(group->image, own, group);
      if (optional == true) continue;
      if (!optional || own == Fit::unknown) {
        whole.verdict = Verdict::unknown;
        continue;
      }
      // One reason is told. PTX that is too new comes first, as the one that a live process acts on.
      if (!failing || (own == Fit::ptx_too_new && failing->fit != own)) {
        failing = {Verdict::partial, own, {}, group->has_kernels() ? group->samples.data() : nullptr};
      }
      if (failing->fit == own) include(*group, *failing);
    }
    return failing ? failing : whole;
  }

  // `group` is null for an image from outside the library's sections.
  [[nodiscard]] std::optional<bool> is_optional(const Image& image, Fit own, const Group* group) const {
    if (running_.empty()) return false;
    if (own == Fit::ptx_too_new) return is_passed_over(image);
    if (is_specialised(image.entries) || is_newer_subset(image) || dispatches()) return true;
    if (group == nullptr) return false;
    if (!group->named_for_arch) group->named_for_arch.emplace(is_named_for_arch(*group, library_));
    return *group->named_for_arch;
  }

 private:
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

  void include(const Group& group, Judgement& judgement) const {
    auto& entries = judgement.entries;
    entries.insert(entries.end(), group.image.entries.begin(), group.image.entries.end());
    // The inputs' PTX is of no use, and would only confuse, when one of them has none.
    if (fit_of(group) == Fit::wrong_arch || !is_linked(group)) return;
    for (const Entry& entry : library_.all_entries()) {
      if (entry.kind == Kind::ptx) entries.push_back(entry);
    }
  }

  [[nodiscard]] bool is_newer_subset(const Image& image) const {
    const std::set<int> archs = archs_of(image);
    return !archs.empty() && *archs.begin() > target_.arch &&
           std::ranges::any_of(running_, [&](const auto& wider) { return std::ranges::includes(wider, archs); });
  }

  // cuSPARSE 12.8 has fatbins for sm_61 and sm_90 that leave sm_80 to others, though their PTX would fit it.
  [[nodiscard]] bool is_passed_over(const Image& image) const {
    return dispatches() && std::ranges::any_of(image.entries, [&](const Entry& entry) {
             return entry.kind == Kind::cubin && entry.variant == Variant::plain && entry.arch > target_.arch;
           });
  }

  [[nodiscard]] bool dispatches() const {
    if (dispatches_) return *dispatches_;
    std::set<std::set<int>> sets;
    for (const Group* group : groups_) sets.insert(archs_of(group->image));
    const auto runs_all = [&](const Entry& entry) {
      const Target gpu{entry.arch, std::nullopt};
      return std::ranges::all_of(groups_, [&](const Group* group) { return is_usable(fit(group->image, gpu)); });
    };
    return dispatches_.emplace(sets.size() >= min_sets_to_dispatch &&
                               std::ranges::none_of(library_.all_entries(), runs_all));
  }

  const Library& library_;
  const Target& target_;
  std::vector<const Group*> groups_;
  std::vector<const Group*> inputs_;
  std::vector<std::set<int>> running_;
  mutable std::optional<bool> dispatches_;
};

bool fails(Verdict verdict) { return verdict == Verdict::partial || verdict == Verdict::unrunnable; }

}  // namespace

std::optional<Judgement> judge(const Library& library, const Target& target) {
  if (library.damage()) return Judgement{};
  auto sure = Trial(library, target, false).judge();
  if (std::ranges::all_of(library.groups(), &Group::has_kernels)) return sure;

  // A verdict stands if it holds whether or not the fatbins that could not be opened have kernels.
  auto wider = Trial(library, target, true).judge();
  if (!sure) {
    if (fails(wider->verdict)) wider->verdict = Verdict::unknown;
    return wider;
  }
  if (sure->verdict == wider->verdict) return sure;
  if (fails(sure->verdict) && fails(wider->verdict)) return wider;
  sure->verdict = Verdict::unknown;
  return sure;
}

std::optional<bool> is_optional(const Image& image, const Library& library, const Target& target) {
  const auto groups = library.groups();
  const auto same = std::ranges::find_if(
      groups, [&](const Group* group) { return describe(group->image.entries) == describe(image.entries); });
  return Trial(library, target, true).is_optional(image, fit(image, target), same == groups.end() ? nullptr : *same);
}

}  // namespace gpushim::image
