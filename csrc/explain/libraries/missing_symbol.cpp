// The causes of one undefined symbol, tried from the most certain to the least.

#include "base/pattern.h"
#include "explain/libraries/causes.h"
#include "explain/libraries/mixed_libraries.h"
#include "explain/libraries/overwritten.h"
#include "model/images/builder.h"

namespace gpushim::rules {
namespace {

std::string without_abi_tags(std::string name) {
  for (size_t at = 0; (at = name.find("[abi:")) != std::string::npos;) {
    name.erase(at, std::min(name.find(']', at), name.size()) - at + 1);
  }
  return name;
}

// Without parameters, template arguments, ABI tags or return type.
std::string qualified_name(const std::string& readable) {
  const std::string full = without_abi_tags(readable);
  std::string name;
  int depth = 0;
  for (std::string_view rest = full; !rest.empty(); rest.remove_prefix(1)) {
    if (depth == 0 && name.ends_with("operator")) {
      const size_t size = rest.starts_with("()") ? 2 : rest.find_first_not_of("<>=-");
      name += rest.substr(0, size);
      rest.remove_prefix(std::min(size, rest.size()));
    }
    if (rest.empty() || (depth == 0 && rest[0] == '(')) break;
    if (depth == 0 && rest[0] != '<') name += rest[0];
    depth += rest[0] == '<' ? 1 : rest[0] == '>' && depth > 0 ? -1 : 0;
  }
  name = trim(name);
  // As in "vtable for T" and "operator new".
  return contains(name, " for ") || contains(name, "operator ") ? name : name.substr(name.rfind(' ') + 1);
}

// The same text for a name under the old and the C++11 string ABI.
std::string in_either_abi(const std::string& readable) {
  const std::string bare = replace_all(replace_all(without_abi_tags(readable), "__cxx11::", ""), " ", "");
  return replace_all(bare, "std::basic_string<char,std::char_traits<char>,std::allocator<char>>", "std::string");
}

struct SymbolCause {
  std::string clause;
  std::string help;
  Fields details = {};
};

class MissingSymbol {
 public:
  explicit MissingSymbol(const LoadFailure& failure) : failure_(failure), files_(failure.files) {
    add_once(files_, user_);
  }

  [[nodiscard]] Finding explain() const {
    if (is_looked_up()) {
      return failure_.finding("missing-symbol", user_,
                              cat("the program looks for ", name_, " in ", who_, ", which lacks it"),
                              cat("check the name, or use a release of ", who_, " that has it"),
                              {{"symbol", readable_}, {"mangled", symbol_}});
    }
    for (Finding& conflict : find_mixed_libraries(disk_, files_, failure_.severity)) {
      if (conflict.detail("symbol").empty() || conflict.detail("file") != user_) continue;
      set_field(conflict.details, {"symbol", readable_});
      set_field(conflict.details, {"evidence", failure_.complaint.line});
      return conflict;
    }
    auto cause = not_linked();
    if (!cause) cause = other_string_abi(files_);
    if (!cause) cause = other_torch();
    if (!cause) cause = other_python();
    if (!cause) cause = shadowed();
    if (!cause) cause = overwritten();
    if (!cause) cause = other_release();
    cause->details.insert(cause->details.begin(), {{"symbol", readable_}, {"mangled", symbol_}});
    return failure_.finding("missing-symbol", user_, cat(who_, " needs ", name_, ", ", cause->clause), cause->help,
                            cause->details);
  }

 private:
  struct Namesake {
    std::string readable;
    std::string file;
  };

  // dlsym complains in the same words as a failed load, but names the library that was searched.
  [[nodiscard]] bool is_looked_up() const {
    const Names imports = disk_.imports(user_);
    return !imports.empty() && std::ranges::count(imports, symbol_) == 0 && !disk_.defines(user_, symbol_);
  }

  // The C++ symbols of the same name, whatever their parameters.
  [[nodiscard]] std::vector<Namesake> namesakes(const Paths& files) const {
    std::string last_word;  // as it is mangled
    for (const std::string_view word : split(name_, ": ~<>()")) {
      if (contains(symbol_, cat(word.size(), word))) last_word = cat(word.size(), word);
    }
    std::vector<Namesake> found;
    for (const std::string& path : last_word.empty() ? Paths() : files) {
      for (const std::string_view symbol : disk_.exports(path)) {
        const std::string readable = contains(symbol, last_word) ? demangle(symbol) : "";
        if (!readable.empty() && qualified_name(readable) == name_) found.push_back({readable, path});
      }
    }
    return found;
  }

  [[nodiscard]] std::string definer(const Paths& files) const {
    return first_of(files, [&](const std::string& path) { return disk_.defines(path, symbol_); });
  }

  [[nodiscard]] bool is_linked(std::string_view path) const { return disk_.library(user_).needs(file_name(path)); }

  [[nodiscard]] SymbolCause link_with(const std::string& owner) const {
    return {cat("which is in ", file_name(owner), ", but does not link that"),
            cat("link ", who_, " with ", file_name(owner), ", or load that first with RTLD_GLOBAL"),
            {{"where", owner}}};
  }

  [[nodiscard]] std::optional<SymbolCause> not_linked() const {
    const std::string owner = definer(files_);
    // If it is linked, it is the symbol's version that differs.
    return !owner.empty() && !is_linked(owner) ? std::optional(link_with(owner)) : std::nullopt;
  }

  [[nodiscard]] std::optional<SymbolCause> other_string_abi(const Paths& files) const {
    for (const auto& [readable, file] : namesakes(files)) {
      if (readable == readable_ || in_either_abi(readable) != in_either_abi(readable_)) continue;
      const bool theirs_is_new = contains(readable, "cxx11");
      return SymbolCause{
          cat("but was built ", theirs_is_new ? "without" : "with", " the C++11 string ABI, unlike ", file_name(file)),
          cat("rebuild ", who_, " with -D_GLIBCXX_USE_CXX11_ABI=", theirs_is_new ? 1 : 0,
              ", or install its build for that ABI"),
          {{"found", readable}, {"where", file}}};
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<SymbolCause> other_torch() const {
    if (!Pattern("(^|[^A-Za-z0-9_])(c10d?|at|torch|caffe2)::|^(aoti_torch|THP)").find(name_)) return std::nullopt;
    const auto loaded = std::ranges::find_if(files_, is_torch_library);
    const Paths installed = loaded != files_.end() ? Paths{*loaded} : disk_.find_copies({"libc10.so"}, user_);
    if (installed.empty()) {
      return SymbolCause{"which is PyTorch's, and no PyTorch was found", "install the PyTorch that it was built for"};
    }
    const std::string home(directory_name(installed[0]));
    Paths libraries;
    bool has_cuda = false;
    for (const std::string& name : disk_.names_in(home)) {
      if (is_torch_library(name)) libraries.push_back(cat(home, '/', name));
      has_cuda = has_cuda || (is_torch_library(name) && contains(name, "cuda"));
    }
    if (const std::string owner = definer(libraries); !owner.empty()) return link_with(owner);
    if (auto abi = other_string_abi(libraries)) return abi;
    const std::string package = disk_.package_of(installed[0]).value_or("the installed PyTorch");
    if (contains(readable_, "::cuda::") && !has_cuda) {
      return SymbolCause{
          cat("but ", package, " is a build without CUDA"), "install a CUDA build of PyTorch", {{"where", home}}};
    }
    const auto others = namesakes(libraries);
    return SymbolCause{
        "so it was likely built for another PyTorch release than " + package,
        cat("install the build of ", who_, " that is made for ", package, ", or rebuild it against that"),
        {{"found", others.empty() ? Value() : Value(others[0].readable)}, {"where", home}}};
  }

  [[nodiscard]] std::optional<SymbolCause> other_python() const {
    if (!is_python_symbol(symbol_)) return std::nullopt;
    if (failure_.python.empty()) return SymbolCause{"which is Python's", cat("load ", who_, " from Python")};
    return SymbolCause{cat("which Python ", failure_.python, " lacks"),
                       cat("install the build of ", who_, " for Python ", failure_.python, ", or rebuild it")};
  }

  // Another copy of a dependency has it.
  [[nodiscard]] std::optional<SymbolCause> shadowed() const {
    const Names& needed = disk_.library(user_).needed;
    for (const std::string& copy : disk_.find_copies({needed.begin(), needed.end()}, user_)) {
      const auto winner = std::ranges::find(files_, file_name(copy), file_name);
      if (!is_linked(copy) || winner == files_.end() || *winner == copy || !disk_.defines(copy, symbol_)) continue;
      const Route route = disk_.route_to(*winner, files_);
      const bool own_copy_would_win = !route.variable.empty() && disk_.library(user_).searches(directory_name(copy));
      return SymbolCause{cat("which the ", file_name(copy), " in use lacks, and another copy has"),
                         own_copy_would_win ? cat("remove ", route.entry, " from ", route.variable)
                                            : "start the program with LD_PRELOAD=" + copy,
                         {{"winner", *winner}, {"loser", copy}, {"why", "the winner came through " + route.text}}};
    }
    return std::nullopt;
  }

  // The lost file cannot be searched for the symbol, so this is only likely.
  [[nodiscard]] std::optional<SymbolCause> overwritten() const {
    for (const std::string& path : files_) {
      if (const auto overwrite = is_linked(path) ? overwrite_behind(disk_, path, user_) : std::nullopt) {
        return SymbolCause{"which is likely missing because " + overwrite->event(), overwrite->help(),
                           overwrite->details()};
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] SymbolCause other_release() const {
    const auto others = namesakes(files_);
    if (others.empty()) {
      return {"which none of its dependencies defines",
              cat("rebuild ", who_, " against the installed libraries, linking the one that defines this")};
    }
    const std::string_view library = file_name(others[0].file);
    return {cat("so it was likely built for another release of ", library),
            cat("rebuild ", who_, " against this ", library, ", or install the release that it was built for"),
            {{"found", others[0].readable}, {"where", others[0].file}}};
  }

  const LoadFailure& failure_;
  const Disk& disk_ = failure_.disk;
  Paths files_;
  const std::string& symbol_ = failure_.complaint.what;
  std::string readable_ = demangle(symbol_);
  std::string name_ = qualified_name(readable_);
  const std::string& user_ = failure_.complaint.file;
  std::string_view who_ = file_name(user_);
};

}  // namespace

Finding explain_missing_symbol(const LoadFailure& failure) { return MissingSymbol(failure).explain(); }

bool is_python_symbol(std::string_view symbol) { return Pattern("^_?Py[A-Z_]").find(symbol).has_value(); }

}  // namespace gpushim::rules
