// The name and the file behind each kernel's handle. The driver cannot be asked after a fault, and older drivers cannot
// be asked at all, so they are noted as the program gets its handles.
#pragma once

#include "formats/trail/layout.h"
#include "preload/driver/events.h"

namespace gpushim::trail {

// These run inside shielded().

void note_image(const driver::Call& call, const driver::ImageLoad& load);
// `part` is a library's module or kernel, or a module's or a kernel's function. Without a name it has its parent's.
void note_part(const void* part, const void* parent, const char* name);
void forget_image(const void* image);
// A context has ended, and with it handles that were never noted.
void forget_cached_kernels();

// For a launch, outside shielded().
TextId kernel_text(driver::abi::Function kernel);

}  // namespace gpushim::trail
