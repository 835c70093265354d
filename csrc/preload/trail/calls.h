// The driver's functions that the trail calls for itself.
#pragma once

#include "model/driver_abi.h"
#include "preload/driver/function.h"

namespace gpushim::trail {

namespace abi = driver::abi;

struct Calls {
  driver::Function<abi::cuCtxGetCurrent> current_context;
  driver::Function<abi::cuCtxPushCurrent_v2> push_context;
  driver::Function<abi::cuCtxPopCurrent_v2> pop_context;
  driver::Function<abi::cuStreamGetCtx> context_of_stream;
  driver::Function<abi::cuStreamGetId> stream_id;
  driver::Function<abi::cuMemHostRegister_v2> register_memory;
  driver::Function<abi::cuMemHostGetDevicePointer_v2> device_address;
  driver::Function<abi::cuPointerGetAttribute> pointer_attribute;
  driver::Function<abi::cuStreamWriteValue32_v2> write_value;
  driver::Function<abi::cuMemsetD32Async> fill_words;
  driver::Function<abi::cuStreamIsCapturing> is_capturing;
  driver::Function<abi::cuStreamGetCaptureInfo_v2> capture_info;
  driver::Function<abi::cuThreadExchangeStreamCaptureMode> exchange_capture_mode;
  driver::Function<abi::cuGraphGetNodes> graph_nodes;
  driver::Function<abi::cuGraphNodeGetType> node_type;
  driver::Function<abi::cuFuncGetName> function_name;
  driver::Function<abi::cuFuncGetModule> function_module;

  // Returns whether the driver can write marks.
  bool find(const elf::Loaded& driver) {
    current_context.find(driver, "cuCtxGetCurrent");
    push_context.find(driver, "cuCtxPushCurrent_v2");
    pop_context.find(driver, "cuCtxPopCurrent_v2");
    context_of_stream.find(driver, "cuStreamGetCtx");
    stream_id.find(driver, "cuStreamGetId");
    register_memory.find(driver, "cuMemHostRegister_v2");
    device_address.find(driver, "cuMemHostGetDevicePointer_v2");
    pointer_attribute.find(driver, "cuPointerGetAttribute");
    write_value.find(driver, "cuStreamWriteValue32_v2");
    fill_words.find(driver, "cuMemsetD32Async");
    is_capturing.find(driver, "cuStreamIsCapturing");
    capture_info.find(driver, "cuStreamGetCaptureInfo_v2");
    exchange_capture_mode.find(driver, "cuThreadExchangeStreamCaptureMode");
    graph_nodes.find(driver, "cuGraphGetNodes");
    node_type.find(driver, "cuGraphNodeGetType");
    function_name.find(driver, "cuFuncGetName");
    function_module.find(driver, "cuFuncGetModule");
    return driver.defines("cuStreamWriteValue32_v2");
  }
};

inline constinit Calls calls;

}  // namespace gpushim::trail
