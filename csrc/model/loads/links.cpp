#include "model/loads/links.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <climits>

#include "base/files.h"
#include "model/cxx_runtime.h"

namespace gpushim::loads {
namespace {

#ifdef __x86_64__
constexpr int this_machine = EM_X86_64;
#else
constexpr int this_machine = EM_AARCH64;
#endif
constexpr size_t max_table_bytes = 16 << 20;

// The part of a file that was read last. A library's names lie close together, so most take no read of their own.
class Window {
 public:
  explicit Window(const std::string& path)
      : file_(sys::is_file(path) ? open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1) {}
  explicit operator bool() const { return static_cast<bool>(file_); }

  // Shorter at the file's end. It lasts until the next call.
  Bytes at(uint64_t offset, size_t size) {
    size = std::min(size, max_table_bytes);
    if (offset < start_ || !slice(bytes_, offset - start_, size)) {
      start_ = offset;
      bytes_.resize(size + PATH_MAX);
      bytes_.resize(std::max<ssize_t>(pread(file_.get(), bytes_.data(), bytes_.size(), start_), 0));
    }
    return Bytes(bytes_).substr(offset - start_, size);
  }

  template <class Row>
  std::vector<Row> rows(uint64_t offset, size_t size) {
    std::vector<Row> found;
    const Bytes table = at(offset, size);
    while (const auto row = read_at<Row>(table, found.size() * sizeof(Row))) found.push_back(*row);
    return found;
  }

 private:
  sys::Descriptor file_;
  uint64_t start_ = 0;
  std::string bytes_;
};

Paths directories_in(const Paths& run_paths, std::string_view origin) {
  Paths directories;
  for (const std::string_view entry : run_paths.empty() ? Names() : split(run_paths.back(), ":"))
    add_once(directories, replace_all(replace_all(entry, "$ORIGIN", origin), "${ORIGIN}", origin));
  return directories;
}

}  // namespace

Links links_from(std::string path, const std::function<Paths(int64_t tag)>& strings) {
  Links links{std::move(path)};
  links.soname = join(strings(DT_SONAME));
  links.needed = strings(DT_NEEDED);
  links.runpath = directories_in(strings(DT_RUNPATH), directory_name(links.path));
  if (links.runpath.empty()) links.rpath = directories_in(strings(DT_RPATH), directory_name(links.path));
  return links;
}

std::optional<Links> read_links(const std::string& path, bool seeks_libstdcxx) {
  Window file(path);
  if (!file) return std::nullopt;
  const auto header = read_at<Elf64_Ehdr>(file.at(0, sizeof(Elf64_Ehdr)), 0);
  if (!header || file.at(0, SELFMAG) != ELFMAG) return Links{path};
  if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != this_machine) return std::nullopt;

  const auto segments = file.rows<Elf64_Phdr>(header->e_phoff, header->e_phnum * sizeof(Elf64_Phdr));
  const auto dynamic = std::ranges::find(segments, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
  if (dynamic == segments.end()) return Links{path};
  auto entries = file.rows<Elf64_Dyn>(dynamic->p_offset, dynamic->p_filesz);
  entries.erase(std::ranges::find(entries, DT_NULL, &Elf64_Dyn::d_tag), entries.end());
  uint64_t names = 0, names_size = 0, mapped_size = 0;
  for (const Elf64_Dyn& entry : entries) {
    if (entry.d_tag == DT_STRSZ) names_size = entry.d_un.d_val;
    if (entry.d_tag != DT_STRTAB) continue;
    for (const Elf64_Phdr& segment : segments) {
      if (segment.p_type != PT_LOAD) continue;
      mapped_size += segment.p_filesz;
      if (const uint64_t into = entry.d_un.d_ptr - segment.p_vaddr; into < segment.p_filesz)
        names = segment.p_offset + into;
    }
  }

  Links links = links_from(path, [&](int64_t tag) {
    Paths found;
    for (const Elf64_Dyn& entry : entries) {
      if (entry.d_tag != tag || entry.d_un.d_val >= names_size) continue;
      const size_t longest = tag == DT_RPATH || tag == DT_RUNPATH ? 16 * PATH_MAX : PATH_MAX / 4;
      found.emplace_back(
          string_at(file.at(names + entry.d_un.d_val, std::min(longest, names_size - entry.d_un.d_val)), 0));
    }
    return found;
  });
  links.may_export_libstdcxx = seeks_libstdcxx && mapped_size >= cxx_runtime::min_size_of_copy &&
                               !links.needs(cxx_runtime::shared_name) && !links.answers_to(cxx_runtime::shared_name) &&
                               contains(file.at(names, names_size), cxx_runtime::unique_facet);
  return links;
}

}  // namespace gpushim::loads
