// Picks the user's own lines out of a launch's Python frames, and writes them for people.
#pragma once

#include <span>

#include "base/value.h"
#include "formats/trail/reader.h"

namespace gpushim::trail {

struct ChosenFrames {
  // The user's, innermost first. If there are none, a package's, and failing that the framework's.
  std::vector<const Frame*> own;
  // The innermost frame in a package such as Transformers, if that lies inside the user's.
  const Frame* within = nullptr;
  // The user's and the packages', by which two calls from one line are told apart.
  std::vector<const Frame*> telling;
};

ChosenFrames choose_frames(std::span<const Frame> frames);

// "train.py:88", relative to the process's directory or to site-packages.
std::string place_of(const Frame& frame, const Snapshot& process);
// "train.py:88 in step"
std::string frame_text(const Frame& frame, const Snapshot& process);
// The same, and then the line itself, if its file has not changed since the process started.
std::string frame_with_source(const Frame& frame, const Snapshot& process);

// Null if there are none.
Value frame_records(std::span<const Frame> frames);

}  // namespace gpushim::trail
