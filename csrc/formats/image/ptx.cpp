#include "formats/image/ptx.h"

#include <algorithm>

#include "base/text.h"

namespace gpushim::image {
namespace {

constexpr std::string_view separators = " \t\r\n\f\v,(){};";

// Removes the next word from `text`, passing over comments. Empty at the end.
std::string_view take_word(std::string_view& text) {
  const auto skip_past = [&](std::string_view end) {
    const size_t found = text.find(end, 2);
    text.remove_prefix(found == std::string_view::npos ? text.size() : found + end.size());
  };
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(separators), text.size()));
    if (text.starts_with("//")) {
      skip_past("\n");
    } else if (text.starts_with("/*")) {
      skip_past("*/");
    } else {
      break;
    }
  }
  size_t size = std::min<size_t>(text.size(), 1);
  while (size < text.size() && text[size] != '/' && separators.find(text[size]) == std::string_view::npos) ++size;
  const auto word = text.substr(0, size);
  text.remove_prefix(size);
  return word;
}

std::string_view text_of(Bytes bytes) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  return string_at(bytes, bytes.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

}  // namespace

Image parse_ptx(Bytes bytes) {
  Entry entry;
  entry.kind = Kind::ptx;
  entry.payload = text_of(bytes);
  entry.unpacked_size = entry.payload.size();
  std::string_view text = entry.payload;
  if (take_word(text) != ".version") return {Format::unknown, {}, "not a fatbin, a cubin or PTX"};

  const auto isa = Version::parse(take_word(text));
  if (!isa) return {Format::ptx, {}, "the PTX has a malformed .version"};
  entry.isa = *isa;

  if (take_word(text) != ".target") return {Format::ptx, {}, "the PTX has no .target after its .version"};
  // The architecture may follow options such as texmode_independent.
  for (auto word = take_word(text); !word.empty() && word[0] != '.'; word = take_word(text)) {
    const auto arch = take_prefix(word, "sm_") || take_prefix(word, "compute_") ? take_number(word) : std::nullopt;
    if (!arch) continue;
    entry.arch = *arch;
    entry.variant = word == "a" ? Variant::specific : word == "f" ? Variant::family : Variant::plain;
    return {Format::ptx, {entry}, {}};
  }
  return {Format::ptx, {}, "the PTX's .target names no architecture"};
}

std::optional<std::string> with_version(Bytes bytes, Version isa) {
  const std::string_view whole = string_at(bytes, 0);
  std::string_view rest = text_of(bytes);
  if (take_word(rest) != ".version") return std::nullopt;
  const std::string_view old = take_word(rest);
  std::string text;
  text.reserve(whole.size() + isa.text().size() + 1);
  text.append(whole.data(), old.data()).append(isa.text()).append(rest).push_back('\0');
  return text;
}

std::vector<std::string_view> ptx_kernels(Bytes bytes, size_t limit) {
  std::vector<std::string_view> names;
  std::string_view text = text_of(bytes);
  while (!text.empty() && names.size() < limit) {
    if (take_word(text) == ".entry") names.push_back(take_word(text));
  }
  return names;
}

}  // namespace gpushim::image
