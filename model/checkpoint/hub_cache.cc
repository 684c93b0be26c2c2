#include "model/checkpoint/hub_cache.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <memory>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "model/checkpoint/file_io.h"
#include "model/status.h"
#include "spdlog/spdlog.h"

namespace winnow {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool Matches(int descriptor, const HubFile& file) {
  const bool git_blob = file.checksum.size() == kSha1Digits;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  EVP_DigestInit_ex(hash.get(), git_blob ? EVP_sha1() : EVP_sha256(), nullptr);
  if (git_blob) {
    const std::string header = absl::StrCat("blob ", file.size);
    EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1);
  }
  std::vector<char> block(1 << 20);
  int64_t size = 0;
  for (ssize_t got; (got = pread(descriptor, block.data(), block.size(), size)) > 0; size += got) {
    EVP_DigestUpdate(hash.get(), block.data(), got);
  }
  std::string digest(file.checksum.size() / 2, '\0');
  EVP_DigestFinal_ex(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return size == file.size && absl::BytesToHexString(digest) == file.checksum;
}

absl::Status MakeBlob(const fs::path& blob, const HubFile& file,
                      absl::FunctionRef<absl::Status(int)> complete) {
  const fs::path partial = blob.string() + ".incomplete";
  RETURN_IF_ERROR(MakeParent(partial));
  const int descriptor = open(partial.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor < 0) return FileError("write", partial);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };

  // What an earlier process left may be at fault, so that case earns a second try from the start.
  for (int tries = lseek(descriptor, 0, SEEK_END) > 0 ? 2 : 1; tries > 0; --tries) {
    RETURN_IF_ERROR(complete(descriptor));
    if (Matches(descriptor, file)) {
      if (fsync(descriptor) != 0 || std::rename(partial.c_str(), blob.c_str()) != 0) {
        return FileError("write", blob);
      }
      return absl::OkStatus();
    }
    if (ftruncate(descriptor, 0) != 0) return FileError("write", partial);
  }
  unlink(partial.c_str());
  return absl::DataLossError(absl::StrCat(
      file.name, " arrived with the wrong checksum: try again, and check any proxy or mirror"));
}

}  // namespace

bool IsCommit(std::string_view text) { return IsHex(text, kSha1Digits); }

bool IsChecksum(std::string_view text) {
  return IsHex(text, kSha1Digits) || IsHex(text, kSha256Digits);
}

HubCache::HubCache(const fs::path& root, std::string_view repository)
    : folder_(root / ("models--" + absl::StrReplaceAll(repository, {{"/", "--"}}))),
      locks_(root / ".locks" / folder_.filename()) {}

fs::path HubCache::Snapshot(std::string_view commit) const {
  return folder_ / "snapshots" / commit;
}

std::optional<std::string> HubCache::Commit(std::string_view revision) const {
  std::string commit(revision);
  if (!IsCommit(commit)) std::ifstream(folder_ / "refs" / revision) >> commit;
  return IsCommit(commit) ? std::optional(commit) : std::nullopt;
}

absl::Status HubCache::SetCommit(std::string_view revision, std::string_view commit) const {
  if (Commit(revision) == commit) return absl::OkStatus();
  return WriteAtomically(folder_ / "refs" / revision, std::array{commit});
}

bool HubCache::KnownAbsent(std::string_view commit, std::string_view name) const {
  return IsFile(folder_ / ".no_exist" / commit / name);
}

absl::Status HubCache::SetAbsent(std::string_view commit, std::string_view name) const {
  return WriteAtomically(folder_ / ".no_exist" / commit / name, {});
}

absl::Status HubCache::Add(const HubFile& file,
                           absl::FunctionRef<absl::Status(int)> complete) const {
  const fs::path lock_file = locks_ / (file.checksum + ".lock");
  if (const absl::Status made = MakeParent(lock_file); !made.ok()) {
    return {made.code(), absl::StrCat(made.message(), ": set HF_HOME to a writable folder")};
  }
  const int lock = open(lock_file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock < 0) return FileError("lock", lock_file);
  const absl::Cleanup unlocker = [lock] { close(lock); };
  if (flock(lock, LOCK_EX | LOCK_NB) != 0) {
    spdlog::info("Waiting for another process to download {}", file.name);
    while (flock(lock, LOCK_EX) != 0) {
      if (errno != EINTR) return FileError("lock", lock_file);
    }
  }

  const fs::path link = Snapshot(file.commit) / file.name;
  if (IsFile(link)) return absl::OkStatus();
  const fs::path blob = fs::path("blobs") / file.checksum;
  if (!IsFile(folder_ / blob)) RETURN_IF_ERROR(MakeBlob(folder_ / blob, file, complete));
  RETURN_IF_ERROR(MakeParent(link));
  unlink(link.c_str());  // a link whose blob was deleted
  if (symlink(("../.." / blob).c_str(), link.c_str()) != 0) return FileError("link", link);
  return absl::OkStatus();
}

}  // namespace winnow
