// The trail's reader, on seeded random histories, on damage, and against a writer that never stops.

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <random>
#include <thread>

#include "base/text.h"
#include "formats/python_lines.h"
#include "formats/trail/reader.h"
#include "model/trail/blame.h"
#include "model/trail/work.h"

namespace gpushim::trail {
namespace {

constexpr uint32_t kernel_count = 64;

// Writes as a job does. Kernel N is named "kN", and is launched from line N.
class MadeTrail {
 public:
  MadeTrail()
      : trail_(*static_cast<Trail*>(
            mmap(nullptr, sizeof(Trail), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    trail_.header.lanes_used = 4;
    for (uint32_t kernel = 1; kernel <= kernel_count; ++kernel) {
      const std::string name = cat('k', kernel);
      trail_.texts[text_of(kernel)] = static_cast<char>(name.size());
      name.copy(&trail_.texts[text_of(kernel) + sizeof(uint32_t)], name.size());
      trail_.frames[kernel] = {0, text_of(kernel), 0, static_cast<int32_t>(kernel)};
    }
  }
  MadeTrail(const MadeTrail&) = delete;
  MadeTrail& operator=(const MadeTrail&) = delete;
  ~MadeTrail() { munmap(&trail_, sizeof(Trail)); }
  Trail& operator*() const { return trail_; }
  Trail* operator->() const { return &trail_; }

  static uint32_t kernel_of(uint64_t number) { return number % kernel_count + 1; }

  uint64_t begin(size_t lane, uint8_t seat) {
    const uint64_t number = ++trail_.lanes[lane].latest;
    Operation& operation = trail_.lanes[lane].ring[number % ring_size];
    operation.number = 0;
    operation.subject = Subject{text_of(kernel_of(number)), kernel_of(number)};
    operation.progress = Progress{Kind::kernel, CallState::queued, seat, false, false, UINT32_MAX};
    operation.number = number;
    return number;
  }

  void end(size_t lane, uint64_t number) {
    std::atomic<Progress>& stored = trail_.lanes[lane].ring[number % ring_size].progress;
    Progress progress = stored;
    progress.overlaps = trail_.lanes[lane].latest - number;
    stored = progress;
  }

  void mark(size_t lane, uint8_t seat, uint64_t number) { trail_.marks[0].lanes[lane][seat] = number; }

 private:
  static TextId text_of(uint32_t kernel) { return kernel * 16; }
  Trail& trail_;
};

bool is_named_for(const Work& work, uint64_t number) { return work.kernel == cat('k', MadeTrail::kernel_of(number)); }

// Threads queue kernels and marks on one stream in any order, and the GPU stops at any kernel.
TEST(TrailProperties, TheKernelAtWhichTheGpuStoppedIsAlwaysAHead) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    MadeTrail trail;
    // Some histories cross the point at which a mark's 32 bits wrap round.
    if (seed % 2 == 0) trail->lanes[0].retired = trail->lanes[0].latest = UINT32_MAX - random() % 100;
    for (uint8_t seat = 0; seat < 4; ++seat) trail.mark(0, seat, trail->lanes[0].latest);
    struct Queued {
      bool is_mark;
      uint8_t seat;
      uint64_t number;
    };
    std::deque<Queued> queue;
    const size_t threads = 1 + seed % 4;
    std::vector<std::pair<int, uint64_t>> calls(threads);  // each one's stage, and its operation
    for (int turn = 0; turn < 600; ++turn) {
      const auto seat = static_cast<uint8_t>(random() % threads);
      auto& [stage, number] = calls[seat];
      if (stage == 0) number = trail.begin(0, seat);
      if (stage == 1 || stage == 2) queue.push_back({stage == 2, seat, number});
      if (stage == 3) trail.end(0, number);
      stage = (stage + 1) % 4;
    }
    for (size_t done = random() % 200; done > 0 || queue.front().is_mark; done -= done > 0 ? 1 : 0) {
      if (queue.front().is_mark) trail.mark(0, queue.front().seat, queue.front().number);
      queue.pop_front();
    }
    const std::vector<Work> heads = read(*trail).streams.at(0).heads;
    const auto is_it = [&](const Work& work) { return is_named_for(work, queue.front().number); };
    ASSERT_TRUE(std::ranges::any_of(heads, is_it)) << "seed " << seed;
    ASSERT_LE(heads.size(), threads) << "seed " << seed;
  }
}

TEST(TrailProperties, AStreamWhoseMarksHaveAllComeIsIdle) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    MadeTrail trail;
    trail->lanes[1].retired = trail->lanes[1].latest = UINT32_MAX - random() % (3 * ring_size);
    for (size_t left = random() % (3 * ring_size); left > 0; --left) {
      const auto seat = static_cast<uint8_t>(random() % 8 == 0 ? random() % max_seats : 0);
      trail.mark(1, seat, trail.begin(1, seat));
    }
    ASSERT_TRUE(read(*trail).streams.empty()) << "seed " << seed;
  }
}

TEST(TrailProperties, AWriterThatNeverStopsTearsNothing) {
  MadeTrail trail;
  std::atomic<bool> goes_on{true};
  std::thread writer([&] {
    for (uint64_t number = 0; goes_on; trail.mark(0, 0, number > 100 ? number - 100 : 0))
      trail.end(0, number = trail.begin(0, 0));
  });
  int seen = 0, torn = 0;
  while (seen < 300) {
    for (const PendingStream& stream : read(*trail).streams) {
      for (const Work& head : stream.heads) {
        ++seen;
        const bool is_whole = head.frames.size() == 1 && head.kernel == cat('k', head.frames[0].line);
        torn += is_whole && is_named_for(head, stream.number) ? 0 : 1;
      }
    }
  }
  goes_on = false;
  writer.join();
  EXPECT_EQ(torn, 0);
}

TEST(TrailProperties, AnyDamageIsReadWithinBounds) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    MadeTrail trail;
    for (int i = 0; i < 40; ++i) trail.begin(random() % 4, random() % 3);
    const auto damage = [&](void* start, size_t size) {
      for (int i = 0; i < 12; ++i)
        static_cast<char*>(start)[random() % size] = static_cast<char>(random() % 2 == 0 ? random() % 4 : random());
    };
    damage(&trail->header, sizeof(Header) - sizeof(Header::contexts));
    for (size_t lane = 0; lane < 4; ++lane) damage(&trail->lanes[lane], 400);
    damage(trail->captured.data(), 400);
    damage(trail->frames.data(), 400);
    damage(trail->texts.data(), 400);
    const Snapshot snapshot = read(*trail);
    ASSERT_LE(snapshot.streams.size(), max_lanes);
    std::vector<const PendingStream*> streams;
    for (const PendingStream& stream : snapshot.streams) {
      streams.push_back(&stream);
      for (const Work& head : stream.heads) ASSERT_LE(head.frames.size(), max_depth);
    }
    ASSERT_FALSE(Value(activity_fields(snapshot, streams)).json().empty());
    if (const auto fault = blame(snapshot, 700, std::nullopt)) {
      ASSERT_LE(std::ranges::count(render(to_record(*fault)), '\n'), 10) << "seed " << seed;
    }
  }
}

TEST(TrailProperties, OnlyAWholeTrailOfThisReleaseIsOne) {
  const MadeTrail trail;
  const Bytes bytes(reinterpret_cast<const char*>(&*trail), sizeof(Trail));
  EXPECT_EQ(trail_in(bytes), nullptr);
  trail->header.magic = layout_magic;
  EXPECT_EQ(trail_in(bytes), &*trail);
  EXPECT_EQ(trail_in(bytes.substr(0, sizeof(Trail) - 1)), nullptr);
  EXPECT_EQ(trail_in({}), nullptr);
}

TEST(PythonLines, AnInstructionPastTheTableOrWithoutALineHasNone) {
  EXPECT_EQ(python::line_of(10, "\x04\x02\x02\x80\x02\x01", 10, 2), 12);
  EXPECT_EQ(python::line_of(10, "\x04\x02\x02\x80\x02\x01", 10, 4), 0);
  EXPECT_EQ(python::line_of(10, "\x04\x02\x02\x80\x02\x01", 10, 6), 13);
  EXPECT_EQ(python::line_of(12, "\xe8\x05\xf8\xd8\x01\x02", 10, 0), 8);
  EXPECT_EQ(python::line_of(12, "\xe8\x05\xf8\xd8\x01\x02", 10, 2), 0);
  EXPECT_EQ(python::line_of(12, "\xe8\x05\xf8\xd8\x01\x02", 10, 4), 9);
  EXPECT_EQ(python::line_of(12, "\xe8\x05\xf8\xd8\x01\x02", 10, 6), 0);
}

}  // namespace
}  // namespace gpushim::trail
