#include "formats/dump/dump.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/text.h"
#include "formats/dump/code.h"
#include "formats/dump/warps.h"

namespace gpushim::dump {
namespace {

constexpr size_t max_addresses = 1 << 16;
constexpr size_t max_text = 64 << 20;

// Offsets in a device's row.
constexpr size_t device_name = 0, device_id = 24, device_pci_bus = 28;

// Where a warp was in the user's own code: an assertion or a printf goes on in a cubin of the driver's.
std::vector<uint64_t> candidate_addresses(const Warp& warp) {
  std::vector<uint64_t> addresses = {warp.pc};
  for (const uint64_t address : warp.calls) {
    if (address != 0) addresses.push_back(address);
  }
  return addresses;
}

class SiteCollector {
 public:
  SiteCollector(Tables& tables, const std::vector<Warp>& warps) : tables_(tables) {
    for (const Warp& warp : warps) {
      devices_[warp.device];
      code_[{warp.device, warp.entry}];
      for (const uint64_t address : candidate_addresses(warp)) code_[{warp.device, address}];
      if (code_.size() > max_addresses) {
        throw Unreadable(cat("its warps are at more than the limit of ", max_addresses, " addresses"));
      }
    }
    tables.for_each_row(Kind::devices, [&](const Row& row) {
      if (const auto device = devices_.find(row.id()); device != devices_.end()) device->second = row;
    });
    damage_ = look_up(tables, code_);
    for (const Warp& warp : warps) add(warp);
  }

  std::vector<Site> sites() && { return std::move(sites_); }

 private:
  void add(const Warp& warp) {
    const CodeAt& entry = code_.at({warp.device, warp.entry});
    const auto candidates = candidate_addresses(warp);
    const auto own = std::ranges::find_if(candidates, [&](uint64_t address) {
      return entry.cubin != 0 && code_.at({warp.device, address}).cubin == entry.cubin;
    });
    const uint64_t pc = own != candidates.end() ? *own : warp.pc;
    const CodeAt& code = code_.at({warp.device, pc});
    const Symbol& kernel = entry.kernel.name.empty() ? code.kernel : entry.kernel;
    // The damaged cubin may be the one that was needed.
    if (damage_ && pc != 0 && code.cubin == 0 && kernel.name.empty()) throw Unreadable(*damage_);

    const bool is_exact = warp.has_error_pc || warp.exception == no_exception || warp.exception == failed_assertion ||
                          warp.exception == trapped;
    Key key{warp.device, warp.exception, is_exact, kernel.address, code.function.address, code.lines.empty() ? pc : 0,
            {}};
    for (const SourceLine& line : code.lines) std::get<Lines>(key).emplace_back(line.file.data(), line.line);
    const auto [found, is_new] = site_of_.try_emplace(std::move(key), sites_.size());
    if (is_new) {
      const Row& device = devices_.at(warp.device).value();
      sites_.push_back({.device = device.at<int32_t>(device_id),
                        .gpu_name = kept(tables_.string(device.at<uint64_t>(device_name))),
                        .exception = warp.exception,
                        .place = place_of(pc, kernel, code),
                        .block = {},
                        .thread = {},
                        .pci_bus = device.at<int32_t>(device_pci_bus),
                        .is_exact = is_exact});
    }
    if (!warp.has_ended) count(sites_[found->second], warp);
  }

  static void count(Site& site, const Warp& warp) {
    const auto order = [](const auto& one) { return std::tuple(!one.thread, one.block, one.thread); };
    if (++site.warps > 1 && order(site) <= order(warp)) return;
    site.block = warp.block;
    site.thread = warp.thread;
    site.faulted_lanes = warp.faulted_lanes;
  }

  Place place_of(uint64_t pc, const Symbol& kernel, const CodeAt& code) {
    Place place{kept(kernel.name), kept(code.function.name), {}, 0, pc};
    if (code.cubin != 0) place.offset = pc - (code.function.name.empty() ? code.kernel : code.function).address;
    for (const SourceLine& line : code.lines) {
      if (place.line == 0) {
        place.source = kept(line.path());
        place.line = line.line;
      } else {
        place.callers.push_back(kept(cat(line.path(), ':', line.line)));
      }
    }
    return place;
  }

  std::string kept(std::string_view text) {
    text_size_ += text.size() + sizeof(std::string);
    if (text_size_ > max_text) throw Unreadable("its names and paths come to more than the limit of 64 MiB");
    return std::string(text);
  }

  // A file is known by where its name lies in the dump.
  using Lines = std::vector<std::pair<const char*, int>>;
  // The device, the exception, whether it is exact, the kernel, the function, and the PC or else the lines.
  using Key = std::tuple<RowId, int, bool, uint64_t, uint64_t, uint64_t, Lines>;

  Tables& tables_;
  std::map<RowId, std::optional<Row>> devices_;
  Addresses code_;
  Error damage_;
  std::map<Key, size_t> site_of_;
  std::vector<Site> sites_;
  size_t text_size_ = 0;
};

Reading sorted_reading(std::vector<Site> sites) {
  std::ranges::stable_sort(sites, {}, [](const Site& site) {
    return std::tuple(site.place.pc == 0, !site.is_exact, -site.warps, site.device, site.place.pc);
  });
  Reading reading;
  std::set<std::pair<int, int>> placed;  // devices, and their exceptions
  for (Site& site : sites) {
    const std::pair fault(site.device, site.exception);
    // An SM's record with no PC only repeats what its warps say.
    if (site.place.pc == 0 && site.warps == 0 && placed.contains(fault)) continue;
    placed.insert(fault);
    (site.exception != no_exception ? reading.faults : reading.running).push_back(std::move(site));
  }
  return reading;
}

}  // namespace

bool is_dump(Bytes bytes) {
  const auto header = read_at<Elf64_Ehdr>(bytes, 0);
  return header && header->e_machine == EM_CUDA && header->e_type == ET_CORE;
}

Reading read(Bytes dump, void (*release)(Bytes)) {
  try {
    Tables tables(dump, release);
    return sorted_reading(SiteCollector(tables, read_warps(tables)).sites());
  } catch (const Unreadable& cause) {
    return {{}, {}, cause.what()};
  }
}

}  // namespace gpushim::dump
