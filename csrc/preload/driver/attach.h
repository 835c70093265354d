// The driver hook: how the core sees a program's calls to the CUDA driver, libcuda.so. Start reading here.
//
// Every CUDA runtime ends up calling the driver, even one that is linked statically, which is nvcc's default and hides
// the runtime's own functions. So the driver is what gets hooked. When the load hook (loader/load_hook.h) reports
// libcuda, attach.cpp rewrites some forty entries of its symbol table in memory to point at the wrappers in hooks.cpp.
// Linking and dlsym then give the wrappers. The third way to a function is the driver's "resolver", cuGetProcAddress,
// which is wrapped too, and swaps its answer for the wrapper.
//
//   program -> wrapper (hooks.cpp) -> the driver's function -> an event (events.h) -> each guard
//
// CUPTI could show these calls too, but a second subscriber blinds torch.profiler.
//
// A wrapper calls the driver first, and then tells the guards inside shielded(). A guard may ask for a failed call to
// be repeated, or for another kernel image to be loaded. Only "steps" of starting CUDA (cuInit, and creating contexts
// and streams), loads of kernel images and a few queries are wrapped. Launches, copies and synchronisation are not, so
// they cost nothing: their failures are read from the driver's error log. GPUSHIM_LOCATE adds wrappers for them, in
// trail/.
//
//   events, listeners   what the guards are told
//   entry               the wrapper itself
//   wait                repeats a failed step
//   progress, state     follow and remember how far the program has got
//   queries, devices    gpushim's own questions to the driver, which bypass the wrappers
//   log                 parses the driver's error log
#pragma once

#include "preload/loader/hooks.h"
#include "preload/loader/load_hook.h"

namespace gpushim::driver {

const loader::Listener& attacher();

// Whether the driver has only been opened by its path, as programs do to try out a compat driver. Call from a wrapper.
bool opened_only_by_path();

// For the event `attached`, or inside with_attached(). `more` must never be destroyed.
void add_hooks(const loader::Objects& process, const loader::Object& driver, std::span<const loader::Hook> more);

// These take the loader's lock, so a wrapper must not call them.

// Calls `use` as the load hook would have, if a driver is loaded.
void with_attached(void (*use)(const loader::Objects& process, const loader::Object& driver));
// Raises late-attach if the host has initialised the driver through pointers that it took before gpushim was loaded,
// and checks the contexts that it has made.
void check_late_attach();
// Makes known_devices() list the GPUs that are not in use too.
void complete_device_list();

}  // namespace gpushim::driver
