#include "model/checkpoint/hub.h"

#include <algorithm>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "model/checkpoint/file_io.h"
#include "model/checkpoint/hub_cache.h"
#include "model/checkpoint/hub_client.h"
#include "model/checkpoint/hub_settings.h"
#include "model/checkpoint/safetensors.h"
#include "model/status.h"
#include "spdlog/spdlog.h"

namespace winnow {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfig = "config.json";
constexpr std::string_view kTokenizer = "tokenizer.json";
constexpr std::string_view kWeights = "model.safetensors";
constexpr std::string_view kIndex = "model.safetensors.index.json";
constexpr std::string_view kOptional[] = {"generation_config.json", "tokenizer_config.json",
                                          "special_tokens_map.json", "chat_template.jinja"};

// How long a slow hub may hold up a start that can do without it.
constexpr absl::Duration kPatienceWithCopy = absl::Seconds(1);
constexpr absl::Duration kPatienceForPredictor = absl::Seconds(3);

// Whether `text` is words between slashes, and so cannot lead out of the cache.
bool IsPlainPath(std::string_view text) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_.+", c);
  };
  const std::vector<std::string_view> words = absl::StrSplit(text, '/');
  return std::ranges::all_of(words, [&](std::string_view word) {
    return !word.empty() && word[0] != '.' && std::ranges::all_of(word, allowed);
  });
}

bool IsHubName(std::string_view name) {
  return IsPlainPath(name) && std::ranges::count(name, '/') == 1 && !absl::StrContains(name, "--");
}

bool IsPredictor(Files files) {
  return files == Files::kPredictor || files == Files::kOptionalPredictor;
}

// Whether a snapshot has the files that no checkpoint can do without.
bool IsUsable(const fs::path& snapshot, Files files) {
  const auto has = [&](std::string_view name) { return IsFile(snapshot / name); };
  if (!has(kConfig)) return false;
  if (IsPredictor(files)) return has(kWeights);
  if (!has(kTokenizer)) return false;
  if (files == Files::kModelWithoutWeights || has(kWeights)) return true;
  const auto shards = ReadShardNames(snapshot / kIndex);
  return shards.ok() && std::ranges::all_of(*shards, has);
}

// Fills one commit's snapshot, asking the hub only about what the cache lacks.
struct SnapshotFiller {
  HubClient& client;
  const HubCache& cache;
  std::string commit;

  bool Has(std::string_view name) const { return IsFile(cache.Snapshot(commit) / name); }

  absl::Status Add(const HubFile& file) const {
    return cache.Add(file, [&](int descriptor) { return client.Download(file, descriptor); });
  }

  absl::Status Fetch(std::string_view name) const {
    if (Has(name)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const HubFile file, client.LookUp(commit, name));
    return Add(file);
  }

  absl::Status FetchIfOffered(std::string_view name) const {
    if (Has(name) || cache.KnownAbsent(commit, name)) return absl::OkStatus();
    const absl::StatusOr<HubFile> file = client.LookUp(commit, name);
    if (file.ok()) return Add(*file);
    if (!absl::IsNotFound(file.status())) return file.status();
    if (IsAbsentFile(file.status())) {
      cache.SetAbsent(commit, name).IgnoreError();  // a read-only cache will just ask again
    }
    return absl::OkStatus();
  }

  absl::Status FetchWeights() const {
    if (!Has(kIndex)) RETURN_IF_ERROR(FetchIfOffered(kWeights));
    if (Has(kWeights)) return absl::OkStatus();
    RETURN_IF_ERROR(FetchIfOffered(kIndex));
    if (!Has(kIndex)) return Fetch(kWeights);  // for its error
    ASSIGN_OR_RETURN(const auto shards, ReadShardNames(cache.Snapshot(commit) / kIndex));
    for (const std::string& shard : shards) RETURN_IF_ERROR(Fetch(shard));
    return absl::OkStatus();
  }

  // Optional files come before required ones, so that an interrupted snapshot is never usable.
  absl::Status Fill(Files files, const Vet& vet) const {
    RETURN_IF_ERROR(Fetch(kConfig));
    if (IsPredictor(files)) return Fetch(kWeights);
    if (vet) RETURN_IF_ERROR(vet(cache.Snapshot(commit)));
    for (const std::string_view name : kOptional) RETURN_IF_ERROR(FetchIfOffered(name));
    RETURN_IF_ERROR(Fetch(kTokenizer));
    return files == Files::kModel ? FetchWeights() : absl::OkStatus();
  }
};

// Brings the cache up to date with the hub. `copy` is the commit that is usable already, if any.
absl::StatusOr<fs::path> Update(HubClient& client, const HubCache& cache, std::string_view revision,
                                Files files, const Vet& vet,
                                const std::optional<std::string>& copy) {
  if (copy) {
    client.set_deadline(absl::Now() + kPatienceWithCopy);
  } else if (files == Files::kOptionalPredictor) {
    client.set_deadline(absl::Now() + kPatienceForPredictor);
  }
  std::string commit(revision);
  if (!copy || !IsCommit(revision)) {
    ASSIGN_OR_RETURN(const HubFile config, client.LookUp(revision, kConfig));
    commit = config.commit;
  }
  if (commit != copy) client.set_deadline(absl::InfiniteFuture());
  RETURN_IF_ERROR(SnapshotFiller({client, cache, commit}).Fill(files, vet));
  // Last, so that an interrupted update leaves the old commit in use.
  RETURN_IF_ERROR(cache.SetCommit(revision, commit));
  return cache.Snapshot(commit);
}

absl::StatusOr<fs::path> FetchFromHub(std::string_view name, std::string_view revision, Files files,
                                      const Vet& vet) {
  const HubSettings settings = HubSettings::FromEnvironment();
  const HubCache cache(settings.cache, name);
  std::optional<std::string> copy = cache.Commit(revision);
  if (copy && !IsUsable(cache.Snapshot(*copy), files)) copy.reset();

  if (settings.offline) {
    if (copy) return cache.Snapshot(*copy);
    return absl::NotFoundError(absl::StrCat(name, " is not a folder, and ", settings.cache.string(),
                                            " has no whole copy at ", revision,
                                            ": unset HF_HUB_OFFLINE to download it"));
  }
  HubClient client(settings, std::string(name));
  absl::StatusOr<fs::path> snapshot = Update(client, cache, revision, files, vet, copy);
  if (snapshot.ok() || !copy) return snapshot;
  spdlog::info("Using the cached copy of {}, since it could not be checked for updates", name);
  spdlog::debug("{}", snapshot.status().message());
  return cache.Snapshot(*copy);
}

}  // namespace

absl::StatusOr<fs::path> FetchCheckpoint(std::string_view name_or_folder, std::string_view revision,
                                         Files files, const Vet& vet) {
  std::error_code ignored;
  if (fs::is_directory(name_or_folder, ignored)) return fs::path(name_or_folder);
  if (IsFile(name_or_folder)) {
    return absl::InvalidArgumentError(
        absl::StrCat(name_or_folder, " is a file: name the folder that holds config.json"));
  }
  if (!IsHubName(name_or_folder)) {
    return absl::NotFoundError(
        absl::StrCat("there is no folder \"", name_or_folder,
                     "\": check the path, or give a hub name as OWNER/NAME"));
  }
  if (revision.empty()) revision = "main";
  if (!IsPlainPath(revision)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--revision must be a branch, a tag or a commit, not \"", revision, "\""));
  }
  return FetchFromHub(name_or_folder, revision, files, vet);
}

}  // namespace winnow
