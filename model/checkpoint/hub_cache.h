#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace winnow {

// A file at one commit, as the hub describes it.
struct HubFile {
  std::string name;
  std::string commit;
  std::string checksum;  // SHA-256 if it is kept in LFS, else the SHA-1 of its Git blob
  int64_t size = 0;
};

bool IsCommit(std::string_view text);
bool IsChecksum(std::string_view text);

// One repository's part of huggingface_hub's cache, which other processes may be using too:
//   blobs/CHECKSUM           a file's contents, there only once verified
//   snapshots/COMMIT/NAME    a link to a blob
//   refs/REVISION            the commit that a branch or tag last had
//   .no_exist/COMMIT/NAME    says that the commit has no such file
class HubCache {
 public:
  HubCache(const std::filesystem::path& root, std::string_view repository);

  std::filesystem::path Snapshot(std::string_view commit) const;

  std::optional<std::string> Commit(std::string_view revision) const;
  absl::Status SetCommit(std::string_view revision, std::string_view commit) const;

  bool KnownAbsent(std::string_view commit, std::string_view name) const;
  absl::Status SetAbsent(std::string_view commit, std::string_view name) const;

  // Puts a file in its snapshot. If the blob is lacking, `complete` is called to append the rest of
  // it to an open descriptor, which holds whatever earlier attempts left.
  absl::Status Add(const HubFile& file, absl::FunctionRef<absl::Status(int)> complete) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace winnow
