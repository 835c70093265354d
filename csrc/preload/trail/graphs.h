// Records what is captured into each CUDA graph, and adds a few marks to it.
//
// A graph of at most `segment_size` operations on each stream is left as it is. Marks are counted from the start of the
// capture, so two captures of the same work have the same shape, as cudaGraphExecUpdate needs. They are memset nodes,
// since a conditional node's body and a graph that is launched from the GPU may hold no write-value node.
#pragma once

#include "formats/trail/layout.h"
#include "model/driver_abi.h"

namespace gpushim::trail {

// These run inside shielded().

// Before an operation is queued on a stream that is being captured.
void note_captured(driver::abi::Stream stream, Kind kind, Subject subject, bool is_borrowed_stack);
// Before a capture ends. Returns its number in the trail, or 0 if it captured nothing.
uint32_t finish_capture(driver::abi::Stream stream);
void note_graph(driver::abi::Graph graph, uint32_t number);
// `executable` has been made or updated from `graph`.
void note_executable(driver::abi::GraphExec executable, driver::abi::Graph graph);
void forget_graph(const void* graph_or_executable);

// For a replay, outside shielded().
uint32_t graph_number(driver::abi::GraphExec executable);

}  // namespace gpushim::trail
