#include "model/images/optional.h"

#include <algorithm>
#include <array>

#include "base/environment.h"
#include "base/text.h"
#include "model/images/library_verdict.h"

namespace gpushim::rules {
namespace {

using image::Entry;
using image::Fit;
using image::Group;
using image::Image;
using image::Library;

constexpr size_t min_sets_to_dispatch = 4;
constexpr uint64_t max_extras_factor = 10;  // CV-CUDA, which needs sm_75, has 136 times what runs on sm_70
constexpr size_t max_names = 256;
constexpr size_t max_name_size = 4096;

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

}  // namespace

std::set<int> archs_of(const Image& image) {
  std::set<int> archs;
  for (const Entry& entry : image.entries) archs.insert(entry.arch);
  return archs;
}

OptionalFatbins::OptionalFatbins(const Library& library, int arch, std::vector<const Group*> groups,
                                 const std::vector<const Group*>& running)
    : library_(library), arch_(arch), groups_(std::move(groups)) {
  for (const Group* group : running) {
    running_.push_back(archs_of(group->image));
    running_size_ += group->code_size;
  }
}

bool OptionalFatbins::is_for_newer_gpus(const Image& image) const {
  const std::set<int> archs = archs_of(image);
  return !archs.empty() && *archs.begin() > arch_ &&
         std::ranges::any_of(running_, [&](const auto& wider) { return std::ranges::includes(wider, archs); });
}

void OptionalFatbins::limit_extras() {
  uint64_t extras = 0;
  for (const Group* group : groups_) {
    if (is_for_newer_gpus(group->image) && !is_specialised(group->image.entries)) extras += group->code_size;
  }
  allows_extras_ = extras / max_extras_factor <= running_size_;
}

std::optional<bool> OptionalFatbins::includes(const Image& image, Fit fit, const Group* group) const {
  if (running_.empty() || fit == Fit::form_too_new) return false;
  if (std::ranges::count(image.entries, image::Kind::unknown, &Entry::kind) != 0) return std::nullopt;
  if (fit == Fit::ptx_too_new) {
    // cuSPARSE 12.8 has fatbins for sm_61 and sm_90 that leave sm_80 to others, though their PTX would fit it.
    return dispatches() && std::ranges::any_of(image.entries, [&](const Entry& entry) {
             return entry.kind == image::Kind::cubin && entry.variant == image::Variant::plain && entry.arch > arch_;
           });
  }
  const bool is_extra = is_for_newer_gpus(image);
  if (is_specialised(image.entries) || (is_extra && allows_extras_) || dispatches()) return true;
  if (group == nullptr) return false;
  if (!group->named_for_arch) group->named_for_arch.emplace(is_named_for_arch(*group, library_));
  return is_extra ? group->named_for_arch->value_or(false) : *group->named_for_arch;
}

bool OptionalFatbins::dispatches() const {
  if (dispatches_) return *dispatches_;
  std::set<std::set<int>> sets;
  for (const Group* group : groups_) sets.insert(archs_of(group->image));
  const auto runs_all = [&](const Entry& entry) {
    const image::Target gpu{entry.arch, std::nullopt};
    return std::ranges::all_of(groups_, [&](const Group* group) { return is_usable(fit(group->image, gpu)); });
  };
  return dispatches_.emplace(sets.size() >= min_sets_to_dispatch &&
                             std::ranges::none_of(library_.all_entries(), runs_all));
}

Need need_of_refused(const Image& refused, const Library* library, const image::Target& target) {
  const bool eager = lower(trim(environment("CUDA_MODULE_LOADING"))) == "eager";
  if (library == nullptr) return may_be_probe(refused) || eager ? Need::optional : Need::unknown;
  const auto groups = library->groups();
  const auto same = std::ranges::find_if(
      groups, [&](const Group* group) { return describe(group->image.entries) == describe(refused.entries); });
  const Group* group = same == groups.end() ? nullptr : *same;
  // In doubt a refusal counts, unless it is no sign that a kernel was wanted.
  const bool optional =
      optional_fatbins(*library, target).includes(refused, fit(refused, target), group).value_or(eager);
  return optional ? Need::optional : Need::needed;
}

bool may_be_probe(const Image& refused) { return is_specialised(refused.entries); }

bool is_side_library(const std::vector<Entry>& kernels, Fit fit) {
  return fit == Fit::wrong_arch && is_specialised(kernels);
}

bool is_link_input_only(const Library& library) {
  const auto entries = library.all_entries();
  return !entries.empty() && std::ranges::count(entries, image::Kind::lto, &Entry::kind) == std::ssize(entries);
}

}  // namespace gpushim::rules
