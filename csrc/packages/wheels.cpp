#include "packages/wheels.h"

#include <algorithm>

#include "base/files.h"
#include "base/sha256.h"

namespace gpushim::sys {
namespace {

// Hashing one of NVIDIA's libraries takes seconds, so a larger file is identified by its size if that is enough.
constexpr size_t always_hashed_bytes = 4 << 20;

Claim claim_of(const Wheel& wheel, std::string_view rest) {
  const size_t comma = rest.rfind(',');
  std::string_view hash = rest.substr(0, comma);
  if (comma == std::string_view::npos || !take_prefix(hash, "sha256=")) return {wheel, "", ""};
  return {wheel, std::string(hash.substr(0, hash.find('='))), std::string(trim(rest.substr(comma + 1)))};
}

Wheel with_metadata(Wheel wheel) {
  wheel.installer = trim(CopiedFile(wheel.info + "/INSTALLER").bytes());
  const CopiedFile metadata(wheel.info + "/METADATA");
  // As in `Requires-Dist: NAME[EXTRAS]==1.0; extra == "test"`. A description follows the first empty line.
  for (std::string_view line : split(metadata.bytes().substr(0, metadata.bytes().find("\n\n")), "\n")) {
    if (!take_prefix(line, "Requires-Dist:")) continue;
    const std::string_view wanted = trim(line.substr(0, line.find(';')));
    wheel.requirements.push_back({normal_package_name(wanted.substr(0, wanted.find_first_of(" [(<>=!~@"))),
                                  contains(wanted, "==") && !contains(wanted, "*"),
                                  contains(line.substr(std::min(line.find(';'), line.size())), "extra")});
  }
  return wheel;
}

std::vector<Wheel> wheels_without_metadata(const std::string& site) {
  std::vector<Wheel> wheels;
  for (const std::string& entry : list_directory(site)) {
    const size_t dash = entry.rfind('-', entry.rfind('.'));
    if (!entry.ends_with(".dist-info") || dash == std::string::npos) continue;
    wheels.push_back(
        {cat(site, '/', entry), entry.substr(0, dash), entry.substr(dash + 1, entry.rfind('.') - dash - 1)});
  }
  return wheels;
}

}  // namespace

std::vector<Wheel> wheels_in(const std::string& site) {
  std::vector<Wheel> wheels = wheels_without_metadata(site);
  for (Wheel& wheel : wheels) wheel = with_metadata(wheel);
  return wheels;
}

// A RECORD is CSV. This avoids split(), which takes milliseconds over PyTorch's.
RecordRow take_record_row(std::string_view& record) {
  std::string_view row = record.substr(0, record.find('\n'));
  record.remove_prefix(std::min(row.size() + 1, record.size()));
  const std::string_view separator = take_prefix(row, "\"") ? "\"," : ",";
  const size_t end = row.find(separator);
  return {row.substr(0, end), end == std::string_view::npos ? "" : row.substr(end + separator.size())};
}

std::map<std::string, Claims> claims_in(const std::string& site, const std::function<bool(std::string_view)>& wanted) {
  std::map<std::string, Claims> claims;
  for (const Wheel& named : wheels_without_metadata(site)) {
    const CopiedFile file(named.info + "/RECORD");
    std::optional<Wheel> wheel;
    for (Bytes record = file.bytes(); !record.empty();) {
      const RecordRow row = take_record_row(record);
      if (!wanted(row.path)) continue;
      if (!wheel) wheel = with_metadata(named);
      claims[cat(site, '/', row.path)].push_back(claim_of(*wheel, row.rest));
    }
  }
  return claims;
}

Claims claims_on(const std::string& path) {
  const std::string full = tidy(path);
  for (auto site = directory_name(full); !site.empty(); site = directory_name(site)) {
    const std::string_view relative = std::string_view(full).substr(site.size() + 1);
    const auto found = claims_in(std::string(site), [&](std::string_view listed) { return listed == relative; });
    if (!found.empty()) return found.begin()->second;
  }
  return {};
}

std::optional<SharedFile> settle_claims(const std::string& path, const Claims& claims) {
  Claims known = claims;
  std::erase_if(known, [](const Claim& claim) { return claim.hash.empty(); });
  const auto disagree = [](const Claims& some) {
    return std::ranges::any_of(some, [&](const Claim& claim) { return claim.hash != some[0].hash; });
  };
  if (!disagree(known)) return std::nullopt;

  OpenFiles open_files;
  const MappedFile file(path, &open_files);
  if (file.error()) return std::nullopt;
  Claims fitting = known;
  std::erase_if(fitting,
                [&](const Claim& claim) { return !claim.size.empty() && claim.size != cat(file.bytes().size()); });
  if (fitting.empty()) return std::nullopt;
  const bool must_hash = disagree(fitting) || fitting[0].size.empty() || file.bytes().size() <= always_hashed_bytes;
  const std::string hash = must_hash ? sha256_text(file.bytes()) : fitting[0].hash;
  const auto present = std::ranges::find(fitting, hash, &Claim::hash);
  if (present == fitting.end()) return std::nullopt;

  SharedFile shared{present->wheel, {}};
  for (const Claim& claim : known) {
    if (claim.hash != hash) shared.displaced.push_back(claim.wheel);
  }
  return shared;
}

}  // namespace gpushim::sys
