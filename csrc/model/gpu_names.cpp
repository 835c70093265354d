#include "model/gpu_names.h"

#include <algorithm>
#include <deque>
#include <set>
#include <span>

#include "base/pattern.h"
#include "base/text.h"
#include "base/usage_error.h"
#include "formats/image/releases.h"
#include "model/gpu_products.h"

namespace gpushim::rules {
namespace {

// A bare number in this range is a GPU from after this release. Others, such as 124 or 550, are more likely a driver.
constexpr int first_future = 130, last_future = 199;
constexpr std::string_view gaps = " \"'[]()_:-", list_separators = ",;/|&\n";

// Matches whole words at the start of a text. Its first group is those words. A count may follow, as in "h100x8".
std::string leading(std::string_view words) {
  return cat("^(", replace_all(words, " ", "[ _-]*"), ")([^a-z0-9.]|x[0-9]|$)");
}

UsageError not_a_gpu(std::string_view text) {
  std::vector<int> archs;
  for (const image::Architecture& known : image::known_architectures()) archs.push_back(known.arch);
  return UsageError(cat(in_quotes(trim(text)),
                        " is not a GPU; give an architecture (sm_90, 90 or 9.0), a name (V100, T4, A100, L40S, RTX "
                        "4090, H100, B200) or a generation (Hopper), separated by commas, spaces or semicolons. A "
                        "driver follows an @, as in H100@550. nvidia-smi's CSV with its header will do too, and so "
                        "will a file. The architectures are ",
                        join(archs)));
}

// Without the typography of web pages, spreadsheets and data sheets.
std::string as_plain_text(std::string_view text) {
  std::string plain(text);
  const auto replace = [&](std::initializer_list<const char*> forms, const char* by) {
    for (const char* form : forms) plain = replace_all(plain, form, by);
  };
  replace({"\t", "\r", "\v", "\f", "\u00a0", "\u2002", "\u2003", "\u2009", "\u202f", "\u3000"}, " ");
  replace({"\ufeff", "®", "™", "“", "”", "‘", "’"}, " ");
  replace({"\u2010", "\u2011", "\u2013", "\u2014"}, "-");
  replace({"，", " and "}, ",");
  replace({"×"}, "x");
  return plain;
}

struct Word {
  enum Kind : uint8_t { filler, number, product, generation };

  size_t size = 0;
  Kind kind = filler;
  std::vector<int> archs = {};
};

// The longest name of a product or a generation that `text` starts with. Its size is 0 when there is none.
Word leading_name(std::string_view text) {
  struct Name {
    Name(const Products& row, Word::Kind kind)
        : pattern(leading(cat('(', row.pattern, ")(", name_endings, ")?")).c_str()),
          word{0, kind, {row.archs.begin(), std::ranges::find(row.archs, 0)}} {}
    Pattern pattern;
    Word word;
  };
  static const auto names = [] {
    std::deque<Name> all;
    for (const Products& row : products) all.emplace_back(row, Word::product);
    for (const Products& row : generations) all.emplace_back(row, Word::generation);
    return all;
  }();
  Word best;
  for (const Name& name : names) {
    const auto found = name.pattern.find(text);
    if (found && (*found)[1].size() > best.size) best = {(*found)[1].size(), name.word.kind, name.word.archs};
  }
  return best;
}

// The longest word of any kind that `text` starts with. Its size is 0 when there is none.
Word leading_word(std::string_view text) {
  static const Pattern number =
      leading("((sm|compute|compute capability|cc) )?([0-9][0-9]?[.]?[0-9])[af]?([+]ptx|-real|-virtual)?").c_str();
  static const Pattern filler = leading(filler_words).c_str();
  static const Pattern count("^([0-9]{1,3}(x| x )|x ?[0-9]+)");
  Word best;
  if (const auto found = count.find(text)) return {(*found)[1].size()};
  if (const auto found = filler.find(text)) best = {(*found)[1].size()};
  if (const auto found = number.find(text); found && (*found)[1].size() > best.size) {
    const int arch = std::stoi(replace_all((*found)[4], ".", ""));
    const bool is_future = (arch >= first_future && arch <= last_future) || (arch > 100 && !(*found)[2].empty());
    if (is_future || image::architecture_of(arch) != nullptr) return {(*found)[1].size(), Word::number, {arch}};
  }
  // People put a gap after the letter of a series, as in "H-100".
  static const Pattern series("^(g?[a-z])[ _-]([0-9].*)");
  const auto apart = series.find(text);
  Word name = apart ? leading_name(cat((*apart)[1], (*apart)[2])) : leading_name(text);
  name.size += apart && name.size != 0 ? 1 : 0;
  return name.size > best.size ? name : best;
}

// Removes a driver and what leads up to it: an @, or the comma with which nvidia-smi puts its full version after a
// name.
std::optional<Driver> take_driver(std::string_view& text) {
  static const Pattern after_at("^ *@ *((cuda|driver|r|v)?[ -]*[^] ,;/|&@\n\"')]*)");
  static const Pattern in_full("^[ ,;\"(]+([3-9][0-9]{2}[.][0-9]{2,3}([.][0-9]+)?)");
  auto found = after_at.find(text);
  if (!found) found = in_full.find(text);
  if (!found) return std::nullopt;
  text.remove_prefix((*found)[0].size());
  return parse_driver((*found)[1]);
}

// Removes a number that is joined to a product's name: its memory, as in "h100-80", Slurm's count, as in "a100:4", or
// part of a virtual GPU's profile, as in "h100-1-10cme". Drivers' numbers are higher.
bool take_joined_number(std::string_view& text) {
  static const Pattern joined("^([_:-][12]?[0-9]{1,2}([abcq]|b4|cme)?)([^a-z0-9.]|$)");
  const auto found = joined.find(text);
  if (found) text.remove_prefix((*found)[1].size());
  return found.has_value();
}

// As in "RTX PRO 6000 Blackwell" and "Ampere A100", which are one GPU each.
bool qualifies(const Word& generation, const Word& product) {
  return generation.kind == Word::generation && product.kind == Word::product &&
         std::ranges::count(generation.archs, product.archs.back()) != 0;
}

// Whether a number without "sm_" may be something else than a GPU, given the words beside it in its item of a list.
// `before` is the name before it, or else filler, which is empty at the start of the item.
bool is_ambiguous(std::string_view spelling, int arch, const Word& before, const Word& after) {
  static const Pattern plain("^([0-9.]+|[0-8][0-9]a)$");
  if (!plain.find(spelling)) return false;
  const bool is_dotted = contains(spelling, ".");
  if (before.kind == Word::product || before.kind == Word::generation) {
    // A CUDA version, as in "A100 12.0", or gigabytes, as in "H100 80".
    const bool has_other_sense = is_dotted ? arch >= 100 : arch % 8 == 0 || image::architecture_of(arch) == nullptr;
    return has_other_sense && before.archs != std::vector{arch};
  }
  if (is_dotted || before.kind == Word::number) return false;
  // A series, as in "GeForce 50", or a count, as in "32 V100".
  return before.size != 0 || (after.kind == Word::product && after.archs != std::vector{arch});
}

UsageError ambiguous(std::string_view item, std::string_view number, int arch) {
  return UsageError(cat("the ", number, " in ", in_quotes(trim(item)),
                        " may be a GPU, or a size, a count or a version; write sm_", arch,
                        " for a GPU, H100-80GB for memory, 8xH100 for a count or H100@12.4 for a driver"));
}

}  // namespace

std::string Driver::name() const {
  return branch ? cat("driver ", *branch) : "a driver for CUDA " + cuda.value().text();
}

std::vector<NamedGpu> parse_fleet(std::string_view text) {
  const std::string typed = as_plain_text(text);
  const std::string folded = lower(typed);
  std::vector<NamedGpu> fleet;
  Word name;    // that is being read, and whose GPUs end `fleet`; filler between names
  Word before;  // see is_ambiguous()
  for (std::string_view rest = folded; !rest.empty();) {
    const std::string_view as_typed = std::string_view(typed).substr(typed.size() - rest.size());
    if (const auto driver = name.kind != Word::filler ? take_driver(rest) : std::nullopt) {
      for (NamedGpu& gpu : std::span(fleet).last(name.archs.size())) gpu.driver = driver;
      before = name = {};
    } else if (name.kind == Word::product && take_joined_number(rest)) {
      continue;
    } else if (contains(gaps, rest.substr(0, 1)) || contains(list_separators, rest.substr(0, 1))) {
      if (contains(list_separators, rest.substr(0, 1))) name = {};
      // "A100/80" may be one GPU.
      if (contains(list_separators, rest.substr(0, 1)) && !rest.starts_with('/')) before = {};
      rest.remove_prefix(1);
    } else {
      Word word = leading_word(rest);
      if (word.size == 0) throw not_a_gpu(as_typed.substr(0, as_typed.find_first_of(list_separators)));
      const std::string_view spelling = rest.substr(0, word.size);
      rest.remove_prefix(word.size);
      if (word.kind == Word::number && is_ambiguous(spelling, word.archs[0], before, leading_word(trim(rest)))) {
        throw ambiguous(typed, spelling, word.archs[0]);
      }
      if (word.kind != Word::filler || before.kind == Word::filler) before = word;
      if (word.kind == Word::filler || qualifies(word, name)) continue;
      if (qualifies(name, word)) {
        fleet.resize(fleet.size() - name.archs.size());
      } else if (name.kind != Word::filler && name.archs != word.archs &&
                 trim(std::string_view(typed).substr(0, typed.size() - as_typed.size())).ends_with('-')) {
        throw UsageError(cat(in_quotes(trim(typed)), " may be a range; list each GPU, separated by commas"));
      }
      for (const int arch : word.archs)
        fleet.push_back({arch, {}, word.kind == Word::generation && arch != word.archs[0]});
      name = std::move(word);
    }
  }
  if (fleet.empty()) throw not_a_gpu(typed);
  return fleet;
}

std::vector<int> named_architectures() {
  std::set<int> archs;
  for (const Products& row : products) archs.insert(row.archs[0]);
  for (const Products& row : generations) archs.insert(row.archs[0]);
  return {archs.begin(), archs.end()};
}

Driver parse_driver(std::string_view text) {
  const std::string typed = lower(trim(as_plain_text(text)));
  if (auto found = Pattern("^(cuda|driver|r|v)?[ -]*([0-9]{1,3})([.]([0-9]{1,3}))?([.][0-9]+)?$").find(typed)) {
    const image::Version version{take_number((*found)[2]).value_or(0), take_number((*found)[4]).value_or(0)};
    if (version.major >= 9 && version.major < 100 && version.minor < 10) return {version};
    if (version.major >= image::first_driver_for({9, 0})) return {image::cuda_of_driver(version.major), version.major};
  }
  throw UsageError(in_quotes(trim(text)) +
                   " is not a driver; give the CUDA version that it supports (12.4) or its own (550.54.14), as "
                   "nvidia-smi shows them, from CUDA 9.0 or driver 384 on");
}

}  // namespace gpushim::rules
