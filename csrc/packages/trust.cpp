#include "packages/trust.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>

#include "base/files.h"
#include "base/text.h"

namespace gpushim::sys {
namespace {

// Many systems give each user a group of their own name, and a umask that lets that group write.
bool is_owners_private_group(const struct stat& status) {
  const passwd* owner = getpwuid(status.st_uid);
  const group* found = getgrgid(status.st_gid);
  if (owner == nullptr || found == nullptr) return false;
  const std::string_view name = owner->pw_name;
  for (char** member = found->gr_mem; *member != nullptr; ++member) {
    if (*member != name) return false;
  }
  return found->gr_name == name && owner->pw_gid == status.st_gid;
}

Error other_writer_of_entry(const std::string& path, const struct stat& status) {
  if (status.st_uid != geteuid() && status.st_uid != 0)
    return cat(path, " belongs to another user (", status.st_uid, "), who can write it");
  // In a sticky directory, such as /tmp, only an entry's owner can replace it.
  if (S_ISLNK(status.st_mode) || (S_ISDIR(status.st_mode) && (status.st_mode & S_ISVTX) != 0)) return {};
  if ((status.st_mode & S_IWOTH) != 0) return "any user can write " + path;
  // With an access list, the group's bits are the most that it grants to anybody.
  const bool is_private =
      (status.st_mode & S_IWGRP) == 0 ||
      (getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) < 0 && is_owners_private_group(status));
  return is_private ? Error() : "other users can write " + path + ", through its group or access list";
}

}  // namespace

Error other_writer_of(const std::string& path) {
  constexpr int max_links = 40;
  std::string done, rest = "/." + path;
  for (int links = 0; !rest.empty();) {
    const std::string name = rest.substr(1, rest.find('/', 1) - 1);
    rest.erase(0, name.size() + 1);
    const std::string entry = name == "." || name.empty() ? done
                              : name == ".."              ? std::string(directory_name(done))
                                                          : cat(done, '/', name);
    const std::string spelt = entry.empty() ? "/" : entry;
    struct stat status {};
    if (lstat(spelt.c_str(), &status) != 0) return cat(spelt, " cannot be examined: ", error_text(errno));
    if (Error writer = other_writer_of_entry(spelt, status)) return writer;
    if (!S_ISLNK(status.st_mode)) {
      done = entry;
      continue;
    }
    if (++links > max_links) return cat(path, " cannot be examined: ", error_text(ELOOP));
    const std::string target = link_target(entry);
    if (target.starts_with('/')) done.clear();
    rest.insert(0, '/' + target);
  }
  return {};
}

}  // namespace gpushim::sys
