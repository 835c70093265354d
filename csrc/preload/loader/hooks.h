// Replaces a library's functions with the core's wrappers, by rewriting the library's symbol table in memory.
// Exporting the same names would not do: RTLD_DEEPBIND, and dlsym on the library's handle, both bypass a preload.
#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "preload/loader/objects.h"

namespace gpushim::loader {

struct Hook {
  std::string_view name;  // followed by a NUL
  uintptr_t (*wrapper)();
  std::atomic<uintptr_t>* original;  // 0 while there is none
};

// A function's name, as a template's argument.
template <size_t size>
struct FunctionName {
  consteval FunctionName(const char (&literal)[size]) { std::copy_n(literal, size, text.begin()); }  // NOLINT
  std::array<char, size> text{};
};

// `Entry` has a static function `wrapper`, and the static `original` that it calls.
template <class Entry>
constexpr Hook hook_for(std::string_view name) {
  return {name, [] { return reinterpret_cast<uintptr_t>(&Entry::wrapper); }, &Entry::original};
}

struct Installed {
  int hooked = 0;
  std::vector<std::string> gaps;  // the ways in which calls can still bypass the wrappers
};

// Call these only from the load hook. `hooks` must never be destroyed.

// From now on every lookup of these functions in `library` gives the wrapper, as do the slots that are bound already.
Installed install(const Objects& process, const Object& library, std::span<const Hook> hooks);
// The same for functions of glibc, whichever of its libraries has them. Returns whether there is no gap.
bool install_in_glibc(const Objects& process, std::span<const Hook> hooks);

// Makes dladdr describe the original function when given a wrapper. Programs find the driver's directory that way.
void hide_wrappers_from_dladdr(const Objects& process);

}  // namespace gpushim::loader
