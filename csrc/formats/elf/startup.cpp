#include "formats/elf/startup.h"

#include "formats/elf/file.h"

namespace gpushim::elf {

Startup read_startup(Bytes bytes) {
  Startup found;
  const auto header = read_at<Elf64_Ehdr>(bytes, 0);
  if (!header || !has_magic(bytes) || header->e_ident[EI_CLASS] != ELFCLASS64) return found;
  found.is_executable = header->e_type == ET_EXEC;
  for (size_t index = 0; index < header->e_phnum; ++index) {
    const auto segment = read_at<Elf64_Phdr>(bytes, header->e_phoff + index * sizeof(Elf64_Phdr));
    const auto contents = segment ? slice(bytes, segment->p_offset, segment->p_filesz) : std::nullopt;
    if (!contents) {
      found.is_truncated = found.is_truncated || !segment || segment->p_filesz != 0;
      continue;
    }
    if (segment->p_type == PT_INTERP) found.interpreter = string_at(*contents, 0);
    if (segment->p_type != PT_DYNAMIC) continue;
    for (size_t at = 0; const auto entry = read_at<Elf64_Dyn>(*contents, at); at += sizeof(Elf64_Dyn)) {
      if (entry->d_tag == DT_NULL) break;
      // Older linkers do not set the flag, but all leave room for the debugger's pointer in a program alone.
      if (entry->d_tag == DT_DEBUG || (entry->d_tag == DT_FLAGS_1 && (entry->d_un.d_val & DF_1_PIE) != 0))
        found.is_executable = true;
      if (entry->d_tag == DT_AUDIT || entry->d_tag == DT_DEPAUDIT) found.has_auditor = true;
    }
  }
  return found;
}

}  // namespace gpushim::elf
