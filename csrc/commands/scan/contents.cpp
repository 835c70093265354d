#include "commands/scan/contents.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "commands/scan/file_kinds.h"
#include "formats/archive.h"
#include "formats/image/fatbin.h"

namespace gpushim::scan {
namespace {

constexpr size_t max_run_path = 1024;
constexpr size_t max_dynamic_size = 1 << 20;

std::recursive_mutex large_buffers;

// The sections in which a program could keep fatbins for itself.
bool holds_data(const elf::File::Section& section) {
  const Elf64_Shdr& header = section.header;
  return header.sh_type == SHT_PROGBITS && (header.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC &&
         section.name != ".nv_fatbin" && section.name != "__nv_relfatbin" && section.name != ".eh_frame";
}

std::optional<int> cuda_of_library(std::string_view name) {
  std::string_view major = major_version_of(name);
  return nvidia_library(name).has(NvidiaLibrary::numbered_as_cuda) ? take_number(major) : std::nullopt;
}

}  // namespace

Contents::Contents(Bytes bytes, bool may_be_ptx, const Access& access)
    : unpacker(&large_buffers),
      library(unpacker.as_function(), access.peek),
      peek_(access.peek),
      release_(access.release) {
  if (is_host_elf(bytes)) {
    kind = FileKind::binary;
    read_binary(bytes);
  } else if (bytes.starts_with(cat(archive_magic, "debian-binary"))) {
    kind = FileKind::package;
  } else if (bytes.starts_with(archive_magic)) {
    kind = FileKind::archive;
    read_archive(bytes);
  } else if (bytes.starts_with(image::fatbin_signature)) {
    kind = FileKind::image;
    library.read_fatbins(bytes, noting_toolkits());
    library.drop_groups_without_kernels();
  } else if (const auto harmless = harmless_kind(bytes)) {
    kind = FileKind::harmless;
    what_else = *harmless;
  } else if (const auto bare = elf::has_magic(bytes) || bytes.starts_with(image::tile_ir_magic) || may_be_ptx
                                   ? image::parse(bytes)
                                   : image::Image();
             bare.format != image::Format::unknown) {
    kind = FileKind::image;
    library.add(bare);
    library.drop_groups_without_kernels();
    toolkits_.note(bare);
  } else {
    what_else = bytes.empty() ? "empty" : "not a library, program, object, archive, wheel, cubin, fatbin or PTX";
  }
}

std::optional<image::Version> Contents::built_with() const {
  sys::Unpacker own(&large_buffers);  // not `unpacker`, whose failures are reported with the verdicts
  return kind == FileKind::image ? toolkits_.oldest_cubin(own.as_function()) : toolkits_.newest(own.as_function());
}

std::optional<image::Version> release_of_compiler(Bytes bytes) {
  constexpr Bytes banner = "Cuda compilation tools, release ";
  const elf::File file(bytes);
  const auto* section = file.find(".rodata");
  Bytes rest = section != nullptr ? file.contents(*section).value_or(Bytes()) : Bytes();
  while (const void* hit = rest.empty() ? nullptr : memmem(rest.data(), rest.size(), banner.data(), banner.size())) {
    rest.remove_prefix(static_cast<const char*>(hit) - rest.data() + banner.size());
    if (const auto release = image::Version::parse(rest)) return release;  // other matches are printf formats
  }
  return std::nullopt;
}

image::Library::Watch Contents::noting_toolkits() {
  return [this](const image::Image& image, const image::Group* /*group*/) {
    toolkits_.note(image);
    const auto is_blank = [&](const image::Entry& entry) {
      std::array<char, 4> start{};
      const Bytes wanted = entry.payload.substr(0, start.size());
      const bool is_plain = entry.packing == image::Packing::none && entry.kind <= image::Kind::ptx;
      return is_plain && peek_ && peek_(wanted, start.data()) && start == std::array<char, 4>{};
    };
    if (std::ranges::any_of(image.entries, is_blank))
      library.note_damage("it has zero bytes where a kernel image belongs");
    return true;
  };
}

void Contents::read_binary(Bytes bytes) {
  const elf::Linkage linkage(bytes);
  const elf::File& file = linkage.file();
  if (const Error damage = file.error() ? file.error() : damage_in(file, bytes)) return library.note_damage(*damage);
  library.read_sections(file, noting_toolkits());
  library.drop_groups_without_kernels();
  // cuFFT 13 keeps all its kernels in .ldata, and only an empty fatbin where nvcc puts them.
  if (!library.has_kernels()) search(file, bytes);

  const auto is_oversized = [](const elf::File::Section& section) {
    const auto type = section.header.sh_type;
    return (type == SHT_DYNAMIC || type == SHT_GNU_verdef) && section.header.sh_size > max_dynamic_size;
  };
  if (std::ranges::any_of(file.sections(), is_oversized))
    return library.note_damage("its dynamic section is oversized");
  run_path = linkage.run_path();
  run_path.resize(std::min(run_path.size(), max_run_path));
  needed = linkage.needed();
  note_use_of_nvrtc(linkage);
  // A CUDA library uses its soname as its symbol version, so this also works for the library itself.
  for (const auto& names : {needed, linkage.defined_versions()}) {
    for (const std::string_view name : names) runtime_ = std::max(runtime_, cuda_of_library(name));
  }
}

void Contents::note_use_of_nvrtc(const elf::Linkage& linkage) {
  const auto nvrtc = std::ranges::find_if(needed, is_nvrtc);
  if (nvrtc == needed.end()) return;
  const auto imports = linkage.imports();
  const auto calls = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(imports, [&](std::string_view name) { return starts_with_any(name, prefixes); });
  };
  calls_nvrtc = calls({"nvrtcCompileProgram"});
  if (calls({"nvrtcGetPTX"}) &&
      !calls({"nvrtcGetCUBIN", "nvrtcGetLTOIR", "nvJitLink", "__nvJitLink", "nvPTXCompiler"})) {
    ptx_source = *nvrtc;
  }
}

void Contents::read_archive(Bytes bytes) {
  const auto each_object = [&](auto read) {
    const Error error = for_each_member(bytes, [&](Bytes member) {
      if (!is_host_elf(member)) return;
      const elf::File file(member);
      const Error damage = file.error() ? file.error() : damage_in(file, member);
      damage ? library.note_damage("in a member: " + *damage) : read(file, member);
    });
    if (error) library.note_damage(*error);
  };
  each_object([&](const elf::File& file, Bytes /*member*/) { library.read_sections(file, noting_toolkits()); });
  library.drop_groups_without_kernels();
  if (!library.has_kernels()) each_object([&](const elf::File& file, Bytes member) { search(file, member); });
}

void Contents::search(const elf::File& file, Bytes bytes) {
  if (file.sections().empty()) return library.search(bytes, release_);
  uint64_t searched = 0;  // more than the file's size only if sections overlap
  for (const auto& section : file.sections()) {
    const Bytes data = holds_data(section) ? file.contents(section).value_or(Bytes()) : Bytes();
    searched += data.size();
    if (searched > bytes.size()) return library.note_damage("its sections overlap");
    library.search(data, release_);
  }
}

}  // namespace gpushim::scan
