#include "preload/loader/scope.h"

#include <atomic>

#include "base/bytes.h"
#include "base/memory.h"

namespace gpushim::loader {
namespace {

// glibc's libname_list: every name by which an object has been requested. The loader only ever appends to it.
struct Name {
  const char* text;
  const Name* next;
};

// The start of glibc's own link_map: the public fields, and the private ones that follow them.
struct Head {
  link_map shared;
  const link_map* real;  // itself
  Lmid_t name_space;
  const Name* names;
};

// Further on, at an offset that varies with the release.
struct ScopeFields {
  const Scope* inline_scopes[4];  // NOLINT(modernize-avoid-c-arrays)
  size_t capacity;
  const Scope* const* scopes;  // null-terminated; inline_scopes until that overflows
  const Scope* own;            // this object and its dependencies, if it was ever the argument of dlopen
};

constexpr size_t max_offset = 2048;
constinit std::atomic<size_t> offset{0};
constinit std::atomic<const Scope*> global{nullptr};

const ScopeFields& fields(const link_map* map) { return *pointer_to<const ScopeFields>(address_of(map) + offset); }

}  // namespace

bool find_scopes(const link_map* executable) {
  const Bytes bytes = sys::readable(executable, max_offset);
  const auto head = read_at<Head>(bytes, 0);
  if (!head || head->real != executable) return false;
  for (size_t at = sizeof(Head); at + sizeof(ScopeFields) <= bytes.size(); at += sizeof(void*)) {
    const auto* found = pointer_to<const ScopeFields>(address_of(executable) + at);
    const uintptr_t own = address_of(found->own) - address_of(executable);
    const bool shaped = found->capacity == 4 && address_of(found->scopes) == address_of(executable) + at &&
                        found->own == found->inline_scopes[0] && own < at;
    if (!shaped || found->own->size == 0 || found->own->maps[0] != executable) continue;
    offset = at;
    global = found->own;
    return true;
  }
  return false;
}

std::span<const Scope* const> scopes_of(const link_map* map) {
  const Scope* const* scopes = global != nullptr ? fields(map).scopes : nullptr;
  size_t size = 0;
  while (scopes != nullptr && scopes[size] != nullptr) ++size;
  return {scopes, size};
}

const Scope* global_scope() { return global; }

const Scope* load_scope(const link_map* map) {
  for (const Scope* scope : scopes_of(map)) {
    // A DT_SYMBOLIC object has a scope of just itself in front, which is not its `own`.
    if (scope != global && scope->size != 0 && fields(scope->maps[0]).own == scope) return scope;
  }
  return nullptr;
}

bool is_deep_bound(const link_map* map) {
  const Scope* local = load_scope(map);
  for (const Scope* scope : scopes_of(map)) {
    if (scope == global || scope == local) return scope == local;
  }
  return false;
}

bool opened_only_by_path(const link_map* map) {
  if (global == nullptr) return false;
  for (const Name* name = pointer_to<const Head>(address_of(map))->names; name != nullptr; name = name->next) {
    if (std::string_view(name->text).find('/') == std::string_view::npos) return false;
  }
  return true;
}

}  // namespace gpushim::loader
