// Copies and waits are wrapped as well as launches. A launch behind one has not started, and would be blamed for it.

#include "preload/trail/hooks.h"

#include <tuple>
#include <vector>

#include "base/shield.h"
#include "preload/driver/entry.h"
#include "preload/trail/calls.h"
#include "preload/trail/graphs.h"
#include "preload/trail/kernels.h"
#include "preload/trail/record.h"
#include "preload/trail/store.h"

namespace gpushim::trail {
namespace {

using driver::Call;
using driver::Result;
using driver::success;

// The signature of a function with so many arguments. Integers and pointers are all passed alike, as one word.
template <size_t count, class... Rest>
struct WithWords : WithWords<count - 1, uintptr_t, Rest...> {};
template <class... Words>
struct WithWords<0, Words...> {
  using Signature = Result(Words...);
};

constexpr int default_stream = -1;

// To the functions whose names end in _ptsz or _ptds, the null stream is the thread's own.
abi::Stream stream_for(const Call& call, uintptr_t given) {
  const bool is_per_thread = given == 0 && call.name.substr(call.name.size() - 5).starts_with("_pt");
  return pointer_to<abi::OpaqueStream>(is_per_thread ? abi::per_thread_stream : given);
}

template <int position, class... Words>
abi::Stream stream_among(const Call& call, Words... words) {
  const std::array<uintptr_t, sizeof...(words) + 1> all = {0, words...};
  return stream_for(call, all[position + 1]);
}

// A launch's first argument is its kernel, and a replay's its graph.
template <Kind kind, int stream>
struct Queues {
  template <class... Words>
  static Result handle(const Call& call, Result (*original)(uintptr_t, Words...), uintptr_t first, Words... rest) {
    Recording recording(kind, pointer_to<void>(first), stream_among<stream>(call, first, rest...));
    return recording.finish(call, original(first, rest...));
  }
};

struct LaunchesWithConfig {
  static Result handle(const Call& call, abi::cuLaunchKernelEx* original, const abi::LaunchConfig* config,
                       abi::Function kernel, void** arguments, void** extra) {
    if (config == nullptr) return original(config, kernel, arguments, extra);
    Recording recording(Kind::kernel, kernel, stream_for(call, address_of(config->stream)));
    return recording.finish(call, original(config, kernel, arguments, extra));
  }
};

template <int stream>
struct Waits {
  template <class... Words>
  static Result handle(const Call& call, Result (*original)(Words...), Words... words) {
    const Result result = original(words...);
    if (result == success && current != nullptr) note_wait(stream_among<stream>(call, words...));
    return checked(call, result);
  }
};

struct Synchronises {
  template <class... Words>
  static Result handle(const Call& call, Result (*original)(Words...), Words... words) {
    return checked(call, original(words...));
  }
};

// For a call whose effect the trail cannot follow.
template <std::atomic<uint8_t> Header::*flag>
struct Sets {
  template <class... Words>
  static Result handle(const Call& /*call*/, Result (*original)(Words...), Words... words) {
    if (Trail* trail = current) trail->header.*flag = 1;
    return original(words...);
  }
};
using LaunchesUnrecorded = Sets<&Header::is_incomplete>;
using EditsGraph = Sets<&Header::has_edited_graphs>;

// These three act before the call, since afterwards another thread could be given the same handle.

struct DestroysStream {
  static Result handle(const Call& /*call*/, Result (*original)(uintptr_t), uintptr_t stream) {
    if (current != nullptr && stream > abi::per_thread_stream) forget_stream(pointer_to<abi::OpaqueStream>(stream));
    return original(stream);
  }
};

template <void (*forget)(const void*)>
struct Destroys {
  static Result handle(const Call& /*call*/, Result (*original)(uintptr_t), uintptr_t handle) {
    shielded([&] { forget(pointer_to<void>(handle)); });
    return original(handle);
  }
};

struct EndsCapture {
  static Result handle(const Call& call, abi::cuStreamEndCapture* original, abi::Stream stream, abi::Graph* graph) {
    uint32_t number = 0;
    if (current != nullptr) shielded([&] { number = finish_capture(stream_for(call, address_of(stream))); });
    const Result result = original(stream, graph);
    if (result == success && graph != nullptr) shielded([&] { note_graph(*graph, number); });
    return result;
  }
};

// Instantiating gives the executable through a pointer, and updating takes it as it is.
template <bool is_new>
struct PreparesGraph {
  template <class... Words>
  static Result handle(const Call& /*call*/, Result (*original)(uintptr_t, uintptr_t, Words...), uintptr_t first,
                       uintptr_t graph, Words... rest) {
    const Result result = original(first, graph, rest...);
    if (result != success) return result;
    shielded([&] {
      note_executable(is_new ? *pointer_to<abi::GraphExec>(first) : pointer_to<abi::OpaqueGraphExec>(first),
                      pointer_to<abi::OpaqueGraph>(graph));
    });
    return result;
  }
};

struct EndsContext {
  static Result handle(const Call& /*call*/, Result (*original)(uintptr_t), uintptr_t context_or_device) {
    const Result result = original(context_or_device);
    if (current == nullptr) return result;
    shielded([] {
      forget_ended_contexts();
      forget_cached_kernels();
    });
    return result;
  }
};

struct GivesFunction {
  static Result handle(const Call& /*call*/, abi::cuModuleGetFunction* original, abi::Function* function,
                       abi::Module module, const char* name) {
    const Result result = original(function, module, name);
    if (result == success) shielded([&] { note_part(*function, module, name); });
    return result;
  }
};

template <int stream>
using Launches = Queues<Kind::kernel, stream>;
template <int stream>
using Replays = Queues<Kind::graph, stream>;
template <int stream>
using Copies = Queues<Kind::copy, stream>;
template <int stream>
using Fills = Queues<Kind::fill, stream>;

// tests/hooks/test_declarations.py checks each line below against cuda.h: the number of arguments, and the position of
// the stream.
#define GPUSHIM_TYPED(function, type, ...) \
  table.push_back(loader::hook_for<driver::Entry<#function, __VA_ARGS__, type>>(#function))
#define GPUSHIM_WORDS(function, count, ...) GPUSHIM_TYPED(function, WithWords<count>::Signature, __VA_ARGS__)
#define GPUSHIM_ASYNC(function, count, handler) \
  GPUSHIM_WORDS(function, count, handler);      \
  GPUSHIM_WORDS(function##_ptsz, count, handler)
#define GPUSHIM_BLOCKING(function, count, kind)                       \
  GPUSHIM_WORDS(function, count, Queues<Kind::kind, default_stream>); \
  GPUSHIM_WORDS(function##_ptds, count, Queues<Kind::kind, default_stream>)

void add_operations(std::vector<loader::Hook>& table) {
  GPUSHIM_ASYNC(cuLaunchKernel, 11, Launches<8>);
  GPUSHIM_ASYNC(cuLaunchCooperativeKernel, 10, Launches<8>);
  GPUSHIM_TYPED(cuLaunchKernelEx, abi::cuLaunchKernelEx, LaunchesWithConfig);
  GPUSHIM_TYPED(cuLaunchKernelEx_ptsz, abi::cuLaunchKernelEx, LaunchesWithConfig);
  GPUSHIM_ASYNC(cuGraphLaunch, 2, Replays<1>);
  GPUSHIM_WORDS(cuLaunch, 1, LaunchesUnrecorded);
  GPUSHIM_WORDS(cuLaunchGrid, 3, LaunchesUnrecorded);
  GPUSHIM_WORDS(cuLaunchGridAsync, 4, LaunchesUnrecorded);
  GPUSHIM_WORDS(cuLaunchCooperativeKernelMultiDevice, 3, LaunchesUnrecorded);

  GPUSHIM_ASYNC(cuMemcpyAsync, 4, Copies<3>);
  GPUSHIM_ASYNC(cuMemcpyHtoDAsync_v2, 4, Copies<3>);
  GPUSHIM_ASYNC(cuMemcpyDtoHAsync_v2, 4, Copies<3>);
  GPUSHIM_ASYNC(cuMemcpyDtoDAsync_v2, 4, Copies<3>);
  GPUSHIM_ASYNC(cuMemcpyPeerAsync, 6, Copies<5>);
  GPUSHIM_ASYNC(cuMemcpy2DAsync_v2, 2, Copies<1>);
  GPUSHIM_ASYNC(cuMemcpy3DAsync_v2, 2, Copies<1>);
  GPUSHIM_ASYNC(cuMemcpy3DPeerAsync, 2, Copies<1>);
  GPUSHIM_ASYNC(cuMemcpyBatchAsync, 9, Copies<8>);
  GPUSHIM_ASYNC(cuMemcpyBatchAsync_v2, 8, Copies<7>);
  GPUSHIM_ASYNC(cuMemcpy3DBatchAsync, 5, Copies<4>);
  GPUSHIM_ASYNC(cuMemcpy3DBatchAsync_v2, 4, Copies<3>);
  GPUSHIM_ASYNC(cuMemcpyWithAttributesAsync, 5, Copies<4>);
  GPUSHIM_ASYNC(cuMemcpy3DWithAttributesAsync, 3, Copies<2>);
  GPUSHIM_ASYNC(cuMemsetD8Async, 4, Fills<3>);
  GPUSHIM_ASYNC(cuMemsetD16Async, 4, Fills<3>);
  GPUSHIM_ASYNC(cuMemsetD32Async, 4, Fills<3>);
  GPUSHIM_ASYNC(cuMemsetD2D8Async, 6, Fills<5>);
  GPUSHIM_ASYNC(cuMemsetD2D16Async, 6, Fills<5>);
  GPUSHIM_ASYNC(cuMemsetD2D32Async, 6, Fills<5>);
  GPUSHIM_ASYNC(cuMemBatchDecompressAsync, 5, Copies<4>);

  // These may return before the GPU has finished, despite their names.
  GPUSHIM_BLOCKING(cuMemcpy, 3, copy);
  GPUSHIM_BLOCKING(cuMemcpyHtoD_v2, 3, copy);
  GPUSHIM_BLOCKING(cuMemcpyDtoH_v2, 3, copy);
  GPUSHIM_BLOCKING(cuMemcpyDtoD_v2, 3, copy);
  GPUSHIM_BLOCKING(cuMemcpyPeer, 5, copy);
  GPUSHIM_BLOCKING(cuMemcpy2D_v2, 1, copy);
  GPUSHIM_BLOCKING(cuMemcpy2DUnaligned_v2, 1, copy);
  GPUSHIM_BLOCKING(cuMemcpy3D_v2, 1, copy);
  GPUSHIM_BLOCKING(cuMemcpy3DPeer, 1, copy);
  GPUSHIM_BLOCKING(cuMemsetD8_v2, 3, fill);
  GPUSHIM_BLOCKING(cuMemsetD16_v2, 3, fill);
  GPUSHIM_BLOCKING(cuMemsetD32_v2, 3, fill);
  GPUSHIM_BLOCKING(cuMemsetD2D8_v2, 5, fill);
  GPUSHIM_BLOCKING(cuMemsetD2D16_v2, 5, fill);
  GPUSHIM_BLOCKING(cuMemsetD2D32_v2, 5, fill);

  GPUSHIM_ASYNC(cuStreamWaitEvent, 3, Waits<0>);
  GPUSHIM_ASYNC(cuStreamWaitValue32, 4, Waits<0>);
  GPUSHIM_ASYNC(cuStreamWaitValue64, 4, Waits<0>);
  GPUSHIM_ASYNC(cuStreamBatchMemOp, 4, Waits<0>);
  GPUSHIM_ASYNC(cuStreamWaitValue32_v2, 4, Waits<0>);
  GPUSHIM_ASYNC(cuStreamWaitValue64_v2, 4, Waits<0>);
  GPUSHIM_ASYNC(cuStreamBatchMemOp_v2, 4, Waits<0>);
  GPUSHIM_ASYNC(cuStreamAddCallback, 4, Waits<0>);
  GPUSHIM_ASYNC(cuLaunchHostFunc, 3, Waits<0>);
  GPUSHIM_ASYNC(cuLaunchHostFunc_v2, 4, Waits<0>);
  GPUSHIM_ASYNC(cuWaitExternalSemaphoresAsync, 4, Waits<3>);
}

void add_lifetimes(std::vector<loader::Hook>& table) {
  GPUSHIM_TYPED(cuModuleGetFunction, abi::cuModuleGetFunction, GivesFunction);
  GPUSHIM_WORDS(cuModuleUnload, 1, Destroys<forget_image>);
  GPUSHIM_WORDS(cuStreamDestroy, 1, DestroysStream);
  GPUSHIM_WORDS(cuStreamDestroy_v2, 1, DestroysStream);
  GPUSHIM_TYPED(cuStreamEndCapture, abi::cuStreamEndCapture, EndsCapture);
  GPUSHIM_TYPED(cuStreamEndCapture_ptsz, abi::cuStreamEndCapture, EndsCapture);
  GPUSHIM_WORDS(cuGraphInstantiate, 5, PreparesGraph<true>);
  GPUSHIM_WORDS(cuGraphInstantiate_v2, 5, PreparesGraph<true>);
  GPUSHIM_WORDS(cuGraphInstantiateWithFlags, 3, PreparesGraph<true>);
  GPUSHIM_ASYNC(cuGraphInstantiateWithParams, 3, PreparesGraph<true>);
  GPUSHIM_WORDS(cuGraphExecUpdate, 4, PreparesGraph<false>);
  GPUSHIM_WORDS(cuGraphExecUpdate_v2, 3, PreparesGraph<false>);
  GPUSHIM_WORDS(cuGraphKernelNodeSetParams, 2, EditsGraph);
  GPUSHIM_WORDS(cuGraphKernelNodeSetParams_v2, 2, EditsGraph);
  GPUSHIM_WORDS(cuGraphNodeSetParams, 2, EditsGraph);
  GPUSHIM_WORDS(cuGraphExecKernelNodeSetParams, 3, EditsGraph);
  GPUSHIM_WORDS(cuGraphExecKernelNodeSetParams_v2, 3, EditsGraph);
  GPUSHIM_WORDS(cuGraphExecNodeSetParams, 3, EditsGraph);
  GPUSHIM_WORDS(cuGraphDestroy, 1, Destroys<forget_graph>);
  GPUSHIM_WORDS(cuGraphExecDestroy, 1, Destroys<forget_graph>);
  GPUSHIM_WORDS(cuCtxDestroy, 1, EndsContext);
  GPUSHIM_WORDS(cuCtxDestroy_v2, 1, EndsContext);
  GPUSHIM_WORDS(cuCtxDetach, 1, EndsContext);
  GPUSHIM_WORDS(cuGreenCtxDestroy, 1, EndsContext);
  GPUSHIM_WORDS(cuDevicePrimaryCtxRelease, 1, EndsContext);
  GPUSHIM_WORDS(cuDevicePrimaryCtxRelease_v2, 1, EndsContext);
  GPUSHIM_WORDS(cuDevicePrimaryCtxReset, 1, EndsContext);
  GPUSHIM_WORDS(cuDevicePrimaryCtxReset_v2, 1, EndsContext);
}

void add_synchronisation(std::vector<loader::Hook>& table) {
  GPUSHIM_WORDS(cuCtxSynchronize, 0, Synchronises);
  GPUSHIM_WORDS(cuCtxSynchronize_v2, 1, Synchronises);
  GPUSHIM_ASYNC(cuStreamSynchronize, 1, Synchronises);
  GPUSHIM_ASYNC(cuStreamQuery, 1, Synchronises);
  GPUSHIM_WORDS(cuEventSynchronize, 1, Synchronises);
  GPUSHIM_WORDS(cuEventQuery, 1, Synchronises);
  GPUSHIM_WORDS(cuMemFree_v2, 1, Synchronises);
}

}  // namespace

// The table is built on demand. As a constant, every process would have to relocate it.
std::span<const loader::Hook> hooks(bool with_synchronisation) {
  static constinit std::vector<loader::Hook>* kept = nullptr;
  static constinit size_t without_synchronisation = 0;
  if (kept == nullptr) {
    std::vector<loader::Hook> table;
    add_operations(table);
    add_lifetimes(table);
    without_synchronisation = table.size();
    add_synchronisation(table);
    kept = new std::vector(std::move(table));
  }
  return std::span(*kept).first(with_synchronisation ? kept->size() : without_synchronisation);
}

}  // namespace gpushim::trail
