// Gives each context a place for its marks, and each stream a lane.
#pragma once

#include <optional>

#include "formats/trail/layout.h"
#include "model/driver_abi.h"

namespace gpushim::trail {

// One call's hold on a lane, which is not given to another stream meanwhile.
struct Seat {
  uint16_t lane;
  uint8_t index;
  driver::abi::DeviceAddress mark;
};

// Nothing if the stream is invalid, or every lane or seat is busy.
std::optional<Seat> take_seat(driver::abi::Stream stream);
void leave(const Seat& seat);

// The stream has been told to wait, so that its next operation may not start at once.
void note_wait(driver::abi::Stream stream);
bool take_wait(const Seat& seat);
// Its handle may come back as another stream's, while its own work is still pending.
void forget_stream(driver::abi::Stream stream);

// These two run inside shielded().

struct ContextMarks {
  uint8_t index;                       // into Trail::marks
  driver::abi::DeviceAddress address;  // of that, for the GPU
};
std::optional<ContextMarks> marks_for(driver::abi::Stream stream);
// The driver unregisters a context's marks with it, and a later write to them would be a GPU fault.
void forget_ended_contexts();

}  // namespace gpushim::trail
