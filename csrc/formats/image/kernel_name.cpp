// A kernel is never a member of a class, so its symbol starts with its whole name, and the rest need not be read:
//
//   _Z [N] [St] (L? LENGTH IDENTIFIER (B LENGTH TAG)*)+ [I template arguments] …
//
// A demangler would read it all, with stack and time that grow with the template arguments, which run to pages.

#include "formats/image/kernel_name.h"

#include "base/text.h"

namespace gpushim::image {
namespace {

std::optional<std::string_view> take_identifier(std::string_view& text) {
  const auto length = take_number(text);
  if (!length || *length > std::ssize(text)) return std::nullopt;
  const std::string_view identifier = text.substr(0, *length);
  text.remove_prefix(identifier.size());
  return identifier;
}

}  // namespace

std::string short_kernel_name(std::string_view symbol) {
  std::string_view rest = symbol;
  if (!take_prefix(rest, "_Z")) return std::string(symbol);
  const bool nested = take_prefix(rest, "N");
  std::vector<std::string_view> parts;
  if (take_prefix(rest, "St")) parts.emplace_back("std");
  do {
    take_prefix(rest, "L");  // static
    const auto identifier = take_identifier(rest);
    if (!identifier) return std::string(symbol);
    parts.push_back(identifier->starts_with("_GLOBAL__N") ? "(anonymous namespace)" : *identifier);
    while (take_prefix(rest, "B")) take_identifier(rest);
  } while (nested && !rest.starts_with('E') && !rest.starts_with('I'));
  return join(parts, "::") + (rest.starts_with('I') ? "<…>" : "");
}

}  // namespace gpushim::image
