// A fault is recorded at up to three levels, and any may be missing:
//
//   the lanes   have the exception and the thread. Their PC is where they stopped, which is past the fault
//   the warp    has the faulting PC
//   the SM      has the exception and a faulting PC (driver 555 and later). It is all that is left of a bad write,
//               since a warp does not wait for its writes, and ends
//
// __trap() leaves none of these. Its warp is marked as stopped at a breakpoint, with its lanes on the next instruction.

#include "formats/dump/warps.h"

#include <bit>
#include <map>
#include <set>

#include "base/text.h"

namespace gpushim::dump {
namespace {

// A full H100 has 8,448.
constexpr size_t max_warps = 1 << 17;

// Offsets of the fields, from cudacoredump.h.
constexpr size_t device_instruction_size = 64;
constexpr size_t grid_id = 0, grid_entry = 24;
constexpr size_t sm_exception = 8, sm_has_error_pc = 12, sm_error_pc = 16;
constexpr size_t block_grid_id = 0, block_index = 8;
constexpr size_t warp_error_pc = 0, warp_active_lanes = 16, warp_is_broken = 20, warp_has_error_pc = 24;
constexpr size_t lane_pc = 0, lane_number = 16, lane_thread = 20, lane_exception = 32;
constexpr size_t frame_return_address = 8, frame_level = 16;

class WarpReader {
 public:
  explicit WarpReader(Tables& tables) : tables_(tables) {}

  std::vector<Warp> read() && {
    tables_.for_each_row(Kind::grids, [&](const Row& grid) { add_grid(grid); });
    tables_.for_each_row(Kind::warps, [&](const Row& warp) { add_warp(warp); });
    tables_.for_each_section(Kind::lanes, [&](const Section& lanes) { add_lanes(lanes); });
    tables_.for_each_section(Kind::frames, [&](const Section& frames) { add_frames(frames); });
    tables_.for_each_row(Kind::sms, [&](const Row& sm) { add_ended_warps(sm); });
    return std::move(warps_);
  }

 private:
  static void check_count(size_t count, const char* things) {
    if (count >= max_warps) throw Unreadable(cat("it has more than the limit of ", max_warps, ' ', things));
  }

  // The call from which `address` is the return. The instruction after it may belong to the next line.
  uint64_t call_before(uint64_t address, const Section& table) {
    const uint64_t size = tables_.above(table, Kind::devices).at<uint32_t>(device_instruction_size);
    return address > size ? address - size : 0;
  }

  void add_grid(const Row& grid) {
    check_count(entries_.size(), "grids");
    const RowId device = tables_.above(grid.table, Kind::devices).id();
    entries_[{device, grid.at<uint64_t>(grid_id)}] = grid.at<uint64_t>(grid_entry);
  }

  void add_warp(const Row& row) {
    check_count(warps_.size(), "warps");
    const Row block = tables_.above(row.table, Kind::blocks);
    const Row sm = tables_.above(block.table, Kind::sms);
    Warp warp{.device = tables_.above(sm.table, Kind::devices).id(), .block = block.at<Index>(block_index)};
    const auto entry = entries_.find({warp.device, block.at<uint64_t>(block_grid_id)});
    if (entry != entries_.end()) warp.entry = entry->second;
    if (row.at<uint32_t>(warp_has_error_pc) != 0) {
      const int exception = sm.at<int32_t>(sm_exception);
      warp.exception = exception != no_exception ? exception : unknown_exception;
      warp.pc = row.at<uint64_t>(warp_error_pc);
      warp.has_error_pc = warp.pc != 0;
      if (warp.has_error_pc) sms_with_error_pc_.insert(sm.id());
    }
    warp_in_row_[row.id()] = warps_.size();
    warps_.push_back(warp);
  }

  // One lane represents the warp: the first that faulted, or else the first that is active.
  void add_lanes(const Section& lanes) {
    const Row row = tables_.above(lanes, Kind::warps);
    const auto found = warp_in_row_.find(row.id());
    if (found == warp_in_row_.end() || warps_[found->second].thread) return;
    Warp& warp = warps_[found->second];
    std::optional<Row> chosen;
    int best = -1;
    tables_.for_each_row(lanes, [&](const Row& lane) {
      const bool faulted = lane.at<int32_t>(lane_exception) != no_exception;
      const bool is_active = (row.at<uint32_t>(warp_active_lanes) >> lane.at<uint32_t>(lane_number) % 32 & 1) != 0;
      warp.faulted_lanes += faulted ? 1 : 0;
      if (const int rank = (faulted ? 2 : 0) + (is_active ? 1 : 0); rank > best) {
        best = rank;
        chosen = lane;
      }
    });
    if (!chosen) return;
    if (warp.faulted_lanes != 0) warp.exception = chosen->at<int32_t>(lane_exception);
    if (warp.exception == no_exception && row.at<uint32_t>(warp_is_broken) != 0) {
      warp.exception = trapped;
      warp.faulted_lanes = std::popcount(row.at<uint32_t>(warp_active_lanes));
    }
    if (const auto pc = chosen->at<uint64_t>(lane_pc); !warp.has_error_pc) {
      warp.pc = warp.exception == failed_assertion || warp.exception == trapped ? call_before(pc, lanes) : pc;
    }
    warp.thread = chosen->at<Index>(lane_thread);
    warp_of_lane_[chosen->id()] = found->second;
  }

  void add_frames(const Section& frames) {
    const auto found = warp_of_lane_.find({frames.parent_index, frames.parent_row});
    if (found == warp_of_lane_.end()) return;
    auto& calls = warps_[found->second].calls;
    tables_.for_each_row(frames, [&](const Row& frame) {
      const auto level = frame.at<uint32_t>(frame_level);
      if (level < calls.size()) calls[level] = call_before(frame.at<uint64_t>(frame_return_address), frames);
    });
  }

  void add_ended_warps(const Row& sm) {
    const int exception = sm.at<int32_t>(sm_exception);
    if (exception == no_exception || sms_with_error_pc_.contains(sm.id())) return;
    check_count(warps_.size(), "warps");
    const uint64_t pc = sm.at<uint32_t>(sm_has_error_pc) != 0 ? sm.at<uint64_t>(sm_error_pc) : 0;
    warps_.push_back({.device = tables_.above(sm.table, Kind::devices).id(),
                      .exception = exception,
                      .pc = pc,
                      .has_error_pc = pc != 0,
                      .has_ended = true});
  }

  Tables& tables_;
  std::vector<Warp> warps_;
  std::map<std::pair<RowId, uint64_t>, uint64_t> entries_;  // by device and grid id
  std::map<RowId, size_t> warp_in_row_;
  std::map<RowId, size_t> warp_of_lane_;
  std::set<RowId> sms_with_error_pc_;
};

}  // namespace

std::vector<Warp> read_warps(Tables& tables) { return WarpReader(tables).read(); }

}  // namespace gpushim::dump
