// The calls that led to a fatal signal, read from inside its handler.
//
// It uses the unwind tables. Searching the stack for code addresses would also find those of calls that returned long
// ago, and blame any abort() that came after a free().
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace gpushim::guards {

class CallStack {
 public:
  struct Frame {
    uintptr_t address;     // inside the instruction that was running
    bool was_interrupted;  // by a signal; otherwise it is waiting for a call to return
  };

  // Needs no heap. One thread at a time.
  void read();
  // From the code that the signal interrupted, outwards.
  [[nodiscard]] std::span<const Frame> frames() const { return {frames_.data(), size_}; }

  // A smashed stack can make read() fault. The handler calls this first: if that is what has happened, it does not
  // return, and read() ends with the frames that it has.
  static void recover_from_own_fault();

 private:
  std::array<Frame, 32> frames_{};
  size_t size_ = 0;
};

}  // namespace gpushim::guards
