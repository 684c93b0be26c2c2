#include "cli/bench/load.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <list>
#include <memory>
#include <random>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "model/status.h"

namespace winnow {
namespace {

constexpr int kWarmUpInputTokens = 32;
constexpr int kWarmUpOutputTokens = 4;

// Polls start often, for short runs, and become too rare to disturb the server.
constexpr absl::Duration kFirstPoll = absl::Milliseconds(2);
constexpr absl::Duration kRarestPoll = absl::Milliseconds(250);

class RequestMaker {
 public:
  RequestMaker(const Workload& workload, uint32_t vocab_size)
      : workload_(workload), vocab_size_(vocab_size), random_(workload.seed) {}

  v1::GenerateRequest Next() {
    v1::GenerateRequest request = Make(workload_.input_tokens, workload_.output_tokens);
    if (workload_.context_tokens) request.set_context_tokens(*workload_.context_tokens);
    return request;
  }

  v1::GenerateRequest WarmUp() {
    return Make(std::min(workload_.input_tokens, kWarmUpInputTokens),
                std::min(workload_.output_tokens, kWarmUpOutputTokens));
  }

 private:
  v1::GenerateRequest Make(int input_tokens, int output_tokens) {
    v1::GenerateRequest request;
    // Special tokens and padding are at the vocabulary's ends.
    const uint32_t margin = vocab_size_ / 8;
    for (int i = 0; i < input_tokens; ++i) {
      request.add_token_ids(margin + random_() % (vocab_size_ - 2 * margin));
    }
    request.set_max_tokens(output_tokens);
    request.set_temperature(0);
    request.set_ignore_eos(true);
    request.set_cache_salt(salt_);
    if (workload_.eviction) *request.mutable_eviction() = *workload_.eviction;
    return request;
  }

  const Workload& workload_;
  uint32_t vocab_size_;
  std::mt19937 random_;
  // A second run with the same seed must not find the first one's prompts cached.
  std::string salt_ = absl::StrCat("bench ", absl::GetCurrentTimeNanos());
};

// The calling thread starts requests and polls; it sleeps through their tokens.
class Load {
 public:
  Load(const Client& client, const Workload& workload, const v1::GetServerInfoResponse& before)
      : client_(client), workload_(workload), earlier_peak_(before.peak_running()) {}

  absl::StatusOr<LoadTrace> Run(RequestMaker& maker) {
    const absl::Cleanup clear_progress = [] { ShowProgress(""); };
    absl::Duration pause = kFirstPoll;
    absl::Time next_poll = absl::Now() + pause;
    while (finished() < workload_.requests) {
      while (std::ssize(open_) < std::min(workload_.concurrency, workload_.requests - finished())) {
        open_.emplace_back(*this, maker.Next());
      }
      if (absl::Now() >= next_poll) {
        RETURN_IF_ERROR(Poll());
        pause = std::min(pause * 1.25, kRarestPoll);
        next_poll = absl::Now() + pause;
      }
      RETURN_IF_ERROR(Collect(next_poll));
    }
    RETURN_IF_ERROR(Poll());
    return std::move(trace_);
  }

 private:
  class Recorder final : public Listener {
   public:
    Recorder(Load& load, const v1::GenerateRequest& request)
        : load_(load), trace_{.sent = load.Now()}, stream_(load.client_.Start(request, *this)) {}

    void OnShare(v1::GenerateResponse share) override { Record(share.token_ids_size()); }

    void OnEnd(absl::StatusOr<v1::GenerateResponse> last) override {
      if (last.ok()) {
        Record(last->token_ids_size());
        trace_.ended = load_.Now();
        trace_.last = *last;
      }
      const absl::MutexLock lock(load_.mutex_);
      load_.failure_.Update(last.status());
      load_.ended_.push_back(this);
    }

    RequestTrace TakeTrace() { return std::move(trace_); }

   private:
    // Tokens that arrive in one message share the wait for it evenly.
    void Record(int tokens) {
      const double now = load_.Now();
      const double before = trace_.token_times.empty() ? now : trace_.token_times.back();
      for (int i = 1; i <= tokens; ++i) {
        trace_.token_times.push_back(before + (now - before) * i / tokens);
      }
    }

    Load& load_;
    RequestTrace trace_;
    std::unique_ptr<Client::Stream> stream_;  // last: its calls need the members above
  };

  int finished() const { return static_cast<int>(trace_.requests.size()); }

  double Now() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  // Waits until `deadline` for any request to end, and files those that have.
  absl::Status Collect(absl::Time deadline) {
    std::vector<Recorder*> ended;
    {
      const auto any = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !ended_.empty(); };
      const absl::MutexLock lock(mutex_);
      mutex_.AwaitWithDeadline(absl::Condition(&any), deadline);
      RETURN_IF_ERROR(failure_);
      ended.swap(ended_);
    }
    for (Recorder* recorder : ended) {
      trace_.requests.push_back(recorder->TakeTrace());
      open_.remove_if([recorder](const Recorder& open) { return &open == recorder; });
    }
    return absl::OkStatus();
  }

  absl::Status Poll() {
    ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info, client_.Info());
    // The server's own peak is exact, but belongs to this run only if it has risen.
    const uint32_t running =
        info.peak_running() > earlier_peak_ ? info.peak_running() : info.running();
    trace_.peak_running = std::max(trace_.peak_running, running);
    trace_.peak_used_bytes = std::max(trace_.peak_used_bytes, info.pool().used_bytes());
    ShowProgress(absl::StrCat(static_cast<int>(Now()), " s: ", finished(), " of ",
                              workload_.requests, " requests done, ", info.running(), " running"));
    return absl::OkStatus();
  }

  static void ShowProgress(const std::string& line) {
    if (isatty(STDERR_FILENO) != 0) std::cerr << "\r\033[K" + line;
  }

  const Client& client_;
  const Workload& workload_;
  const uint32_t earlier_peak_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  LoadTrace trace_;

  absl::Mutex mutex_;
  std::vector<Recorder*> ended_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::list<Recorder> open_;  // last, so that streams end first
};

}  // namespace

absl::StatusOr<LoadTrace> RunLoad(const Client& client, const Workload& workload) {
  ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info, client.Info());
  RequestMaker maker(workload, info.shape().vocab_size());
  RETURN_IF_ERROR(client.Generate(maker.WarmUp()).status());
  return Load(client, workload, info).Run(maker);
}

}  // namespace winnow
