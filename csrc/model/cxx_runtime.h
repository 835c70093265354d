// A C++ runtime that comes from two places: the symbols that show it, and the findings.
#pragma once

#include "base/text.h"
#include "model/findings/finding.h"

namespace gpushim::cxx_runtime {

inline constexpr const char* family = "C++ runtime";
inline constexpr std::string_view shared_name = "libstdc++.so.6";

// std::locale::classic(). It is no template, so only a real copy of libstdc++ defines it.
inline constexpr std::string_view mark_of_copy = "_ZNSt6locale7classicEv";
// std::num_put<char>::id. Its binding is STB_GNU_UNIQUE: the first copy serves the whole process, even from RTLD_LOCAL.
inline constexpr std::string_view unique_facet = "_ZNSt7num_putIcSt19ostreambuf_iteratorIcSt11char_traitsIcEEE2idE";
// Less than libstdc++'s locales alone. It spares reading the symbols of most files.
inline constexpr size_t min_size_of_copy = 300 << 10;
inline constexpr std::string_view resume = "_Unwind_Resume";

// Copies of GCC's own unwinder work together.
inline bool is_gccs_unwinder(std::string_view path) { return file_name(path).starts_with("libgcc_s"); }

inline Finding exported_copy(const std::string& file, const std::string& shared, Severity severity) {
  return {
      "mixed-libraries",
      severity,
      cat(file_name(file), " exports a static libstdc++; loaded first, it replaces a part of ", shared_name,
          ", whose streams can then crash or lose numbers"),
      cat("start the program with LD_PRELOAD=", shared, ", or link ", file_name(file), " with -Wl,--exclude-libs,ALL"),
      {{"file", file}, {"family", family}},
      file};
}

// `user` is the C++ library whose exceptions pass through both.
inline Finding second_unwinder(const std::string& file, const std::string& user, Severity severity) {
  return {"mixed-libraries",
          severity,
          cat(file_name(file), " is a second unwinder beside libgcc_s, and a C++ exception in ", file_name(user),
              " that passes through both can crash"),
          "start the program with LD_PRELOAD=libgcc_s.so.1",
          {{"file", file}, {"family", family}, {"used_by", user}},
          file};
}

}  // namespace gpushim::cxx_runtime
