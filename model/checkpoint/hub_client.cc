#include "model/checkpoint/hub_client.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "cpr/session.h"
#include "cpr/util.h"
#include "model/checkpoint/file_io.h"
#include "model/checkpoint/progress.h"

namespace winnow {
namespace {

constexpr int kRetries = 3;
constexpr int kMaxRedirects = 10;
constexpr std::string_view kAbsentFile = "winnow/absent-file";

absl::Duration Pause(int retry) { return absl::Milliseconds(250 << retry); }

bool IsBusy(const cpr::Response& response) {
  return response.status_code == 429 || response.status_code >= 500;
}

std::string HeaderOf(const cpr::Response& response, const std::string& name,
                     const std::string& fallback = "") {
  const auto header = response.header.find(name);
  return header == response.header.end() ? fallback : header->second;
}

// The scheme, host and port.
std::string_view Origin(std::string_view url) {
  return url.substr(0, url.find('/', url.find("//") + 2));
}

// For messages: a mirror's address may hold a user's name and password, even with a slash in it.
std::string WithoutUser(std::string_view url) {
  const size_t at = url.rfind('@');
  if (at == std::string_view::npos) return std::string(url);
  const size_t scheme = url.substr(0, at).find("://");
  return absl::StrCat(url.substr(0, scheme == std::string_view::npos ? 0 : scheme + 3),
                      url.substr(at + 1));
}

}  // namespace

bool IsAbsentFile(const absl::Status& status) { return status.GetPayload(kAbsentFile).has_value(); }

HubClient::HubClient(HubSettings settings, std::string repository)
    : settings_(std::move(settings)), repository_(std::move(repository)), lookups_(NewSession()) {
  lookups_->SetRedirect(cpr::Redirect(false));
}

HubClient::~HubClient() = default;

std::unique_ptr<cpr::Session> HubClient::NewSession() const {
  auto session = std::make_unique<cpr::Session>();
  session->SetUserAgent("winnow");
  // Sizes, ranges and checksums are those of the plain file.
  session->SetAcceptEncoding({cpr::AcceptEncodingMethods::identity});
  // libcurl withholds this header when a redirect leads to another host, port or scheme.
  if (!settings_.token.empty()) {
    session->SetHeader({{"Authorization", "Bearer " + settings_.token}});
  }
  CURL* const curl = session->GetCurlHolder()->handle;
  if (!settings_.ca_bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.ca_bundle.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);  // or a timeout would wait for a stuck DNS query
  return session;
}

std::string HubClient::Url(std::string_view revision, std::string_view name) const {
  return absl::StrCat(settings_.endpoint, "/", repository_, "/resolve/",
                      std::string_view(cpr::util::urlEncode(revision)), "/",
                      std::string_view(cpr::util::urlEncode(name)));
}

cpr::Response HubClient::Head(const std::string& url) {
  lookups_->SetUrl(url);
  for (int retry = 0;; ++retry) {
    const absl::Duration timeout =
        std::clamp(deadline_ - absl::Now(), absl::Milliseconds(1), settings_.lookup_timeout);
    lookups_->SetTimeout(absl::ToChronoMilliseconds(timeout));
    cpr::Response response = lookups_->Head();
    if (!IsBusy(response) || retry == kRetries || absl::Now() + Pause(retry) > deadline_) {
      return response;
    }
    absl::SleepFor(Pause(retry));
  }
}

absl::StatusOr<HubFile> HubClient::LookUp(std::string_view revision, std::string_view name) {
  // A redirect within the hub leads on to the description. One to storage carries it.
  const std::string_view origin = Origin(settings_.endpoint);
  cpr::Response response = Head(Url(revision, name));
  for (int hop = 0; hop < kMaxRedirects && response.status_code / 100 == 3; ++hop) {
    std::string location = HeaderOf(response, "Location");
    if (location.starts_with('/') && !location.starts_with("//")) location.insert(0, origin);
    if (response.header.contains("X-Linked-Size") || Origin(location) != origin) break;
    response = Head(location);
  }
  if (response.error || response.status_code >= 400) return Explain(response, revision, name);

  const std::string etag = HeaderOf(response, "X-Linked-Etag", HeaderOf(response, "ETag"));
  const std::string size =
      HeaderOf(response, response.status_code == 200 && !response.header.contains("X-Linked-Size")
                             ? "Content-Length"
                             : "X-Linked-Size");
  HubFile file{.name = std::string(name),
               .commit = HeaderOf(response, "X-Repo-Commit"),
               .checksum = absl::StrReplaceAll(etag, {{"W/", ""}, {"\"", ""}})};
  if (!IsCommit(file.commit) || !IsChecksum(file.checksum) || !absl::SimpleAtoi(size, &file.size) ||
      file.size < 0 || (IsCommit(revision) && file.commit != revision)) {
    return absl::UnavailableError(absl::StrCat(
        WithoutUser(settings_.endpoint), " did not give the commit, checksum and size of ", name,
        " as the Hugging Face hub does: check HF_ENDPOINT and any proxy"));
  }
  return file;
}

absl::Status HubClient::Download(const HubFile& file, int descriptor) const {
  int64_t held = lseek(descriptor, 0, SEEK_END);
  Progress progress(file.name, file.size);
  for (int retry = 0; held < file.size;) {
    const int64_t start = held;
    bool first_block = true;
    absl::Status written;
    const auto session = NewSession();
    const auto append = [&](std::string_view block, intptr_t) {
      long code = 0;
      curl_easy_getinfo(session->GetCurlHolder()->handle, CURLINFO_RESPONSE_CODE, &code);
      if (code != 200 && code != 206) return true;  // an error's page
      const bool range_ignored = std::exchange(first_block, false) && code == 200;
      if (range_ignored) held = 0;
      if ((range_ignored && ftruncate(descriptor, 0) != 0) || !WriteAll(descriptor, block)) {
        written = absl::ErrnoToStatus(errno, absl::StrCat("cannot save ", file.name, " in ",
                                                          settings_.cache.string(), " (HF_HOME)"));
        return false;
      }
      held += std::ssize(block);
      if (held > file.size) return false;  // the checksum will refuse it
      progress.Update(held);
      return true;
    };
    session->SetUrl(Url(file.commit, file.name));
    session->SetRedirect(cpr::Redirect(long{kMaxRedirects}));
    session->SetConnectTimeout(absl::ToChronoMilliseconds(settings_.stall_timeout));
    session->SetLowSpeed({1, absl::ToChronoSeconds(settings_.stall_timeout)});
    session->SetWriteCallback({append});
    if (start > 0) session->SetRange({start, std::nullopt});
    const cpr::Response response = session->Get();

    if (!written.ok() || held >= file.size) return written;
    const bool refused = response.status_code >= 400 && !IsBusy(response);
    if (held > start && response.status_code == 206) retry = 0;
    if (refused || retry == kRetries) return Explain(response, file.commit, file.name);
    absl::SleepFor(Pause(retry++));
  }
  return absl::OkStatus();
}

absl::Status HubClient::Explain(const cpr::Response& response, std::string_view revision,
                                std::string_view name) const {
  const std::string hub = WithoutUser(settings_.endpoint);
  if (response.error) {
    return absl::UnavailableError(absl::StrCat(
        "cannot get ", name, " of ", repository_, " from ", hub, " (", response.error.message,
        "): check the network, HF_ENDPOINT and SSL_CERT_FILE, or name a local folder"));
  }
  const std::string code = HeaderOf(response, "X-Error-Code");
  const std::string_view sign_in = settings_.token.empty()
                                       ? "set HF_TOKEN to a token that may read it"
                                       : "check that your token (HF_TOKEN) may read it";
  if (code == "GatedRepo") {
    return absl::PermissionDeniedError(absl::StrCat(repository_, " is gated: ask for access at ",
                                                    hub, "/", repository_, ", and ", sign_in));
  }
  if (code == "RevisionNotFound") {
    return absl::NotFoundError(
        absl::StrCat(repository_, " has no revision ", revision, ": check --revision"));
  }
  if (code == "EntryNotFound") {
    absl::Status absent = absl::NotFoundError(absl::StrCat(
        repository_, " has no ", name, ": name a checkpoint in the transformers format"));
    absent.SetPayload(kAbsentFile, {});
    return absent;
  }
  // The hub does not tell strangers whether a repository is private or absent.
  if (response.status_code == 401 || response.status_code == 403 || response.status_code == 404) {
    return {response.status_code == 404 ? absl::StatusCode::kNotFound
                                        : absl::StatusCode::kPermissionDenied,
            absl::StrCat(repository_, " is not a folder, and ", hub, " does not offer its ", name,
                         " at ", revision, " (HTTP ", response.status_code,
                         "): check the name; if it is private or gated, ", sign_in)};
  }
  return absl::UnavailableError(absl::StrCat(hub, " failed to send ", name, " of ", repository_,
                                             " (HTTP ", response.status_code,
                                             "): try again later"));
}

}  // namespace winnow
