// The host's calls to the driver run inside these functions, and a signal handler may unwind through them. So they hold
// nothing that has a destructor, and all of gpushim's work is inside shielded().

#include "preload/driver/hooks.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "base/bytes.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/driver_errors.h"
#include "model/options/current.h"
#include "preload/driver/entry.h"
#include "preload/driver/listeners.h"
#include "preload/driver/progress.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/driver/wait.h"
#include "preload/journal/journal.h"

// Defined by the linker: the start of the core, and the end of its code.
extern "C" const char __ehdr_start[], __etext[];  // NOLINT

namespace gpushim::driver {
namespace {

constinit std::atomic<uintptr_t> driver_start{0};
constinit std::atomic<uintptr_t> driver_end{0};
constinit std::atomic<const std::span<const Hook>*> added{nullptr};

// The first argument of type T, if there is one.
template <class T, class... Args>
std::optional<T> pick(Args... args) {
  std::optional<T> found;
  const auto consider = [&](auto arg) {
    if constexpr (std::is_same_v<decltype(arg), T>) found = found.value_or(arg);
  };
  (consider(args), ...);
  return found;
}

void finish_step(const Call& call, const Result& result, Work again) {
  if (result != success) {
    shielded([&] { note_step(result); });
    retry_while_asked(call, result, again);
  }
  shielded([&] {
    if (result != success) return tell(&Listener::failed, call, result);
    contained([&] { note_step(result); });
    contained([&] { note_started(call); });
    tell(&Listener::started, call);
  });
}

// One handler for each kind of function.

template <Stage stage>
struct Step {
  template <class... Args>
  static Result handle(Call call, Result (*original)(Args...), Args... args) {
    call.stage = stage;
    if (const auto device = pick<Ordinal>(args...)) call.device = static_cast<int>(*device);
    Result result = original(args...);
    finish_step(call, result, [&] {
      // After two failures of some kinds, cuInit returns CUDA_ERROR_INVALID_VALUE. Keep the real error for the host.
      if (const Result next = original(args...); stage != Stage::init || next != invalid_value) result = next;
    });
    return result;
  }
};

// The runtime asks for every GPU's name as it starts, which spares gpushim from asking.
struct NameQuery {
  static Result handle(const Call& call, abi::cuDeviceGetName* original, char* name, int size, Ordinal device) {
    const Result result = Step<Stage::device>::handle(call, original, name, size, device);
    if (result != success || name == nullptr || size <= 0) return result;
    shielded([&] {
      const std::string_view text(name, strnlen(name, size));
      if (std::ssize(text) + 1 < size) note_device_name(static_cast<int>(device), text);  // or it may be cut short
    });
    return result;
  }
};

// cuCtxGetCurrent comes before most runtime calls, so success costs one comparison.
struct Query {
  template <class... Args>
  static Result handle(const Call& call, Result (*original)(Args...), Args... args) {
    const Result result = original(args...);
    if (result != success) [[unlikely]] {
      shielded([call, result] { tell(&Listener::failed, call, result); });
    }
    return result;
  }
};

struct VersionQuery {
  static Result handle(const Call& call, abi::cuDriverGetVersion* original, int* version) {
    const Result result = Query::handle(call, original, version);
    if (result != success || version == nullptr) return result;
    shielded([&] {
      contained([&] { edit_status()->version = image::Version::from_api(*version); });
      tell(&Listener::version_given, call, *version);
    });
    return result;
  }
};

// Whether `symbol` is `base`, or a version of it such as `base`_v2.
bool is_form_of(std::string_view symbol, std::string_view base) {
  return symbol.starts_with(base) && (symbol.size() == base.size() || symbol.substr(base.size()).starts_with("_v"));
}

// The resolver returns the address of an exported function, so that address picks the wrapper. Picking by name and
// version would have to guess the signature.
void substitute(std::string_view name, void*& function) {
  bool wanted = false;
  for (const auto some : {hooks(), added != nullptr ? *added : std::span<const Hook>()}) {
    for (const Hook& hook : some) {
      if (address_of(function) == *hook.original || address_of(function) == hook.wrapper()) {
        function = pointer_to<void>(hook.wrapper());
        return;
      }
      wanted = wanted || is_form_of(hook.name, name);
    }
  }
  if (wanted) journal::note_unwatched(cat("the driver's resolver gives a form of ", name, " that is not hooked"));
}

struct Resolver {
  template <class... Rest>
  static Result handle(const Call& call, Result (*original)(const char*, void**, int, Rest...), const char* name,
                       void** function, int version, Rest... rest) {
    const Result result = original(name, function, version, rest...);
    if (name == nullptr) return result;
    shielded([&] {
      if (result == success && function != nullptr && *function != nullptr) {
        contained([&] { substitute(name, *function); });
      }
      tell(&Listener::resolved, call, name, version);
    });
    return result;
  }
};

void ask_for_replacement(const Call& call, ImageLoad& load, Replacement& replacement) {
  if (!options().heal_ptx) return;
  load.replacement = &replacement;
  shielded([&] { tell(&Listener::image_loading, call, load, replacement); });
}

// A replacement image is in memory, so a call such as cuModuleLoad, which takes a path, goes to cuModuleLoadData.
template <class Signature>
Signature* original_named(std::string_view name) {
  return pointer_to<Signature>(*std::ranges::find(hooks(), name, &Hook::name)->original);
}

struct Load {
  template <class Handle, class Source, class... Rest>
  static Result handle(const Call& call, Result (*original)(Handle*, Source, Rest...), Handle* out, Source source,
                       Rest... rest) {
    constexpr bool is_library = std::is_same_v<Handle, abi::Library>;
    ImageLoad load{pick<const void*>(source).value_or(nullptr), pick<const char*>(source).value_or(nullptr), nullptr,
                   0};
    Replacement replacement;
    ask_for_replacement(call, load, replacement);
    if (replacement.data == nullptr) {
      load.result = original(out, source, rest...);
    } else if constexpr (std::is_same_v<Source, const void*>) {
      load.result = original(out, replacement.data, rest...);
    } else {
      const char* counterpart = is_library ? "cuLibraryLoadData" : "cuModuleLoadData";
      load.result = original_named<Result(Handle*, const void*, Rest...)>(counterpart)(out, replacement.data, rest...);
    }
    if (load.result == success && out != nullptr) load.handle = *out;
    if (is_library) load.library = load.handle;
    Result result = load.result;
    shielded([&] { tell(&Listener::image_loaded, call, load, result); });
    return result;
  }
};

// An input that the driver's linker accepts is reported only while PTX may be healed: the linked image is loaded, and
// checked, later.
struct Link {
  template <class Source, class... Rest>
  static Result handle(const Call& call, Result (*original)(abi::LinkState, abi::LinkInput, Source, Rest...),
                       abi::LinkState state, abi::LinkInput kind, Source source, Rest... rest) {
    ImageLoad load{pick<void*>(source).value_or(nullptr), pick<const char*>(source).value_or(nullptr), nullptr, 0,
                   pick<size_t>(rest...).value_or(0)};
    Replacement replacement;
    ask_for_replacement(call, load, replacement);
    if (replacement.data == nullptr) {
      load.result = original(state, kind, source, rest...);
    } else {
      auto* add = original_named<abi::cuLinkAddData>(call.name.ends_with("_v2") ? "cuLinkAddData_v2" : "cuLinkAddData");
      // An object file is replaced by its fatbin. Any other kind is passed on as the host gave it, even if wrong.
      load.result = add(state, kind == abi::LinkInput::object && replacement.is_fatbin ? abi::LinkInput::fatbin : kind,
                        const_cast<void*>(replacement.data), replacement.size, *pick<const char*>(source, rest...),
                        *pick<unsigned>(rest...), *pick<abi::JitOption*>(rest...), *pick<void**>(rest...));
    }
    Result result = load.result;
    if (load.replacement == nullptr && class_of(result) != ErrorClass::image_refused) return result;
    shielded([&] { tell(&Listener::image_loaded, call, load, result); });
    return result;
  }
};

// `Out` is a kernel or a module, or else something that no launch is given.
template <class Out>
void tell_of_part(Out* out, const void* parent, const char* name) {
  if constexpr (std::is_same_v<Out, abi::Kernel> || std::is_same_v<Out, abi::Module> ||
                std::is_same_v<Out, abi::Function>) {
    if (added != nullptr) shielded([&] { tell(&Listener::part_given, *out, parent, name); });
  }
}

template <bool names_kernel>
struct Use {
  template <class Out, class... Args>
  static Result handle(const Call& call, Result (*original)(Out*, Args...), Out* out, Args... args) {
    Result result = original(out, args...);
    const char* kernel = names_kernel ? pick<const char*>(args...).value_or(nullptr) : nullptr;
    const bool gives_list = pick<unsigned>(args...).has_value();
    if (result == success && !gives_list) tell_of_part(out, *pick<abi::Library>(args...), kernel);
    if (result == success || class_of(result) != ErrorClass::image_refused) return result;
    shielded([&] { tell(&Listener::library_refused, call, *pick<abi::Library>(args...), kernel, result); });
    return result;
  }
};

struct UseKernel {
  static Result handle(const Call& call, abi::cuKernelGetFunction* original, abi::Function* out, abi::Kernel kernel) {
    Result result = original(out, kernel);
    if (result == success) tell_of_part(out, kernel, nullptr);
    if (result == success || class_of(result) != ErrorClass::image_refused) return result;
    shielded([&] {
      const auto [library, name] = kernel_origin(kernel);
      tell(&Listener::library_refused, call, library, name, result);
    });
    return result;
  }
};

struct Unload {
  // Listeners are told before the call, since afterwards another thread could be given the same handle.
  static Result handle(const Call& /*call*/, abi::cuLibraryUnload* original, abi::Library library) {
    shielded([&] { tell(&Listener::library_unloading, library); });
    const Result result = original(library);
    if (result == success && options().heal_ptx) shielded([&] { tell(&Listener::library_unloaded, library); });
    return result;
  }
};

#define GPUSHIM_HOOK(function, handler) loader::hook_for<Entry<#function, handler, abi::function>>(#function)

// Launches, copies, synchronisation and allocation never belong here; trail/hooks.cpp has those of GPUSHIM_LOCATE. Nor
// does cuGetExportTable, whose addresses the runtime checks.
constexpr std::array table = {
    GPUSHIM_HOOK(cuGetProcAddress, Resolver),
    GPUSHIM_HOOK(cuGetProcAddress_v2, Resolver),
    GPUSHIM_HOOK(cuDriverGetVersion, VersionQuery),
    GPUSHIM_HOOK(cuCtxGetCurrent, Query),
    GPUSHIM_HOOK(cuInit, Step<Stage::init>),
    GPUSHIM_HOOK(cuDeviceGetName, NameQuery),  // the one query in the runtime's start-up that asks the kernel
    GPUSHIM_HOOK(cuDevicePrimaryCtxRetain, Step<Stage::context>),
    GPUSHIM_HOOK(cuCtxCreate, Step<Stage::context>),
    GPUSHIM_HOOK(cuCtxCreate_v2, Step<Stage::context>),
    GPUSHIM_HOOK(cuCtxCreate_v3, Step<Stage::context>),
    GPUSHIM_HOOK(cuCtxCreate_v4, Step<Stage::context>),
    GPUSHIM_HOOK(cuGreenCtxCreate, Step<Stage::context>),
    GPUSHIM_HOOK(cuGLCtxCreate, Step<Stage::context>),
    GPUSHIM_HOOK(cuGLCtxCreate_v2, Step<Stage::context>),
    GPUSHIM_HOOK(cuVDPAUCtxCreate, Step<Stage::context>),
    GPUSHIM_HOOK(cuVDPAUCtxCreate_v2, Step<Stage::context>),
    GPUSHIM_HOOK(cuStreamCreate, Step<Stage::stream>),
    GPUSHIM_HOOK(cuStreamCreateWithPriority, Step<Stage::stream>),
    GPUSHIM_HOOK(cuGreenCtxStreamCreate, Step<Stage::stream>),
    GPUSHIM_HOOK(cuModuleLoad, Load),
    GPUSHIM_HOOK(cuModuleLoadData, Load),
    GPUSHIM_HOOK(cuModuleLoadDataEx, Load),
    GPUSHIM_HOOK(cuModuleLoadFatBinary, Load),
    GPUSHIM_HOOK(cuLibraryLoadData, Load),
    GPUSHIM_HOOK(cuLibraryLoadFromFile, Load),
    GPUSHIM_HOOK(cuLibraryUnload, Unload),
    GPUSHIM_HOOK(cuLibraryGetKernel, Use<true>),
    GPUSHIM_HOOK(cuLibraryGetModule, Use<false>),
    GPUSHIM_HOOK(cuLibraryGetGlobal, Use<false>),
    GPUSHIM_HOOK(cuLibraryGetManaged, Use<false>),
    GPUSHIM_HOOK(cuLibraryGetUnifiedFunction, Use<false>),
    GPUSHIM_HOOK(cuLibraryGetKernelCount, Use<false>),
    GPUSHIM_HOOK(cuLibraryEnumerateKernels, Use<false>),
    GPUSHIM_HOOK(cuKernelGetFunction, UseKernel),
    GPUSHIM_HOOK(cuLinkAddData, Link),
    GPUSHIM_HOOK(cuLinkAddData_v2, Link),
    GPUSHIM_HOOK(cuLinkAddFile, Link),
    GPUSHIM_HOOK(cuLinkAddFile_v2, Link),
};

}  // namespace

std::span<const Hook> hooks() { return table; }

void substitute_too(std::span<const Hook> more) { added = new std::span(more); }

// If the driver calls itself by a tail call, the return address is in one of our wrappers.
bool is_own_call(uintptr_t caller) {
  return (caller >= driver_start && caller < driver_end) ||
         (caller >= address_of(__ehdr_start) && caller < address_of(__etext));
}

void set_driver_range(uintptr_t start, uintptr_t end) {
  driver_start = start;
  driver_end = end;
}

}  // namespace gpushim::driver
