#include "rules/gpu_names.h"

#include <algorithm>
#include <set>

#include "base/pattern.h"
#include "base/usage_error.h"
#include "image/verdict.h"

namespace gpushim::rules {
namespace {

struct Products {
  int arch;
  std::string_view pattern;  // so that a series is one entry; a space stands for any gap, or none
};

constexpr auto products = std::to_array<Products>({
    {35, "k20[cmx]?|k40[cm]?"},
    {37, "k80"},
    {50, "m10"},
    {52, "m[46]0?|m[2456]000|(gtx )?9[5-8]0|gtx titan x"},
    {60, "g?p100"},
    {61, "p40?|p6|p[46]00|p620|p[12456]000|p2200|(gtx )?10[5-8]0|gt 1030|titan xp|titan x [(]?pascal"},
    {70, "g?v100s?|v100dx?|titan v"},
    {72, "xavier"},
    {75,
     "t4g?|t10|t[456]00|t550|t[12]000|t1200|(gtx )?16[356]0|(rtx )?20[6-8]0|titan rtx|quadro rtx [3-8]000|mx[45]50"},
    {80, "a100[dx]?|a30x?|a800|rtx a800"},
    {86, "a10[gm]?|a16|a2|a40|(rtx )?30[5-9]0|rtx 2050|(rtx )?a([1-6][05]00|[45]00)|mx570"},
    {87, "orin"},
    {89, "l[24]|l20|l40[gs]?|(rtx )?40[5-9]0( d)?|rtx ([1-6][058][08]0|500)( sff)? ada"},
    {90, "h20|h100l?|h200|h800|gh200"},
    {100, "b100|g?b200"},
    {103, "g?b300"},
    {110, "thor"},
    {120, "(rtx )?50[5-9]0( d)?|rtx pro ([1-6][05]00d?|500)"},
    {121, "gb10|dgx spark"},
});
constexpr std::array unnamed_architectures = {30, 32, 53, 62, 88, 101};
constexpr int first_future = 130, last_future = 199;

// The rest of a name as nvidia-smi prints it: brands, forms, memory, a virtual GPU's share and a MIG instance.
constexpr std::string_view filler_words =
    "nvidia|geforce|tesla|quadro|grid|jetson|agx|nano|nx|nvgpu|ti|super|v2|laptop|embedded|gpu|generation|blackwell|"
    "workstation|server|edition|with|max-q|design|active|ac|ls|sff|pcie|nvl|sxm[0-9]?|dgxs|fhhl|pg[0-9]+-[0-9]+|"
    "hbm[0-9]e?|3e|[0-9]+[[:blank:]]?g(i?b)?|[0-9]+[cq]|mig [0-9]g[.][0-9]+gb";

// Matches whole words at the start of a text. Its first group is those words.
Pattern leading(std::string_view words) {
  return cat("^(", replace_all(words, " ", "[ _-]*"), ")([^a-z0-9.]|$)").c_str();
}

std::set<int> all_architectures() {
  std::set<int> archs(unnamed_architectures.begin(), unnamed_architectures.end());
  for (const Products& row : products) archs.insert(row.arch);
  return archs;
}

UsageError not_a_gpu(std::string_view text) {
  return UsageError(cat(in_quotes(trim(text)),
                        " is not a GPU; give an architecture (sm_90, 90 or 9.0) or a name (V100, T4, A100, L40S, RTX "
                        "4090, H100, B200), separated by commas, spaces or semicolons. The architectures are ",
                        join(all_architectures())));
}

// Web pages and spreadsheets have several kinds.
std::string with_plain_spaces(std::string_view text) {
  std::string plain(text);
  for (const char* space : {"\t", "\r", "\n", "\v", "\f", "\u00a0", "\u2002", "\u2003", "\u2009", "\u202f", "\u3000"}) {
    plain = replace_all(plain, space, " ");
  }
  return plain;
}

// The architecture that `text` starts with, or 0 for filler, and the length of its spelling.
std::optional<std::pair<int, size_t>> leading_gpu(std::string_view text) {
  if (contains(" ,;\"'[]()_-", text.substr(0, 1))) return {{0, 1}};
  static const Pattern number = leading("((sm|compute|cc) )?([0-9][0-9]?[.]?[0-9])[af]?([+]ptx|-real|-virtual)?");
  static const Pattern filler = leading(filler_words);
  const auto filling = filler.find(text);
  // A Quadro RTX 6000 is not an RTX 6000.
  const bool is_part_of_name = text.starts_with("quadro") && leading("quadro rtx[0-9]*").find(text);
  if (filling && !is_part_of_name) return {{0, (*filling)[1].size()}};
  if (const auto found = number.find(text)) {
    const int arch = std::stoi(replace_all((*found)[4], ".", ""));
    if (all_architectures().contains(arch) || (arch >= first_future && arch <= last_future)) {
      return {{arch, (*found)[1].size()}};
    }
  }
  for (const Products& row : products) {
    if (const auto found = leading(cat('(', row.pattern, ")(ti)?")).find(text)) return {{row.arch, (*found)[1].size()}};
  }
  return std::nullopt;
}

}  // namespace

std::vector<int> parse_gpus(std::string_view text) {
  const std::string typed = with_plain_spaces(text);
  const std::string folded = lower(typed);
  std::vector<int> archs;
  for (size_t at = 0; at < typed.size();) {
    const auto gpu = leading_gpu(std::string_view(folded).substr(at));
    if (!gpu) throw not_a_gpu(typed.substr(at, typed.find_first_of(",;", at) - at));
    if (gpu->first != 0 && std::ranges::count(archs, gpu->first) == 0) archs.push_back(gpu->first);
    at += gpu->second;
  }
  if (archs.empty()) throw not_a_gpu(typed);
  return archs;
}

std::vector<int> named_architectures() {
  std::vector<int> archs(products.size());
  std::ranges::transform(products, archs.begin(), &Products::arch);
  return archs;
}

image::Version parse_driver(std::string_view text) {
  const std::string typed = lower(trim(with_plain_spaces(text)));
  if (auto found = Pattern("^(cuda|r|v)?[ -]*([0-9]{1,3})([.]([0-9]{1,3}))?([.][0-9]+)?$").find(typed)) {
    const image::Version version{take_number((*found)[2]).value_or(0), take_number((*found)[4]).value_or(0)};
    if (version.major >= 9 && version.major < 100 && version.minor < 10) return version;
    if (const auto cuda = image::cuda_of_driver(version.major)) return *cuda;
  }
  throw UsageError(in_quotes(trim(text)) +
                   " is not a driver; give the CUDA version that it supports (12.4) or its own (550.54.14), as "
                   "nvidia-smi shows them, from CUDA 9.0 or driver 384 on");
}

}  // namespace gpushim::rules
