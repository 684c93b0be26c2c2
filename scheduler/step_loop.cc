#include "scheduler/step_loop.h"

#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "spdlog/spdlog.h"

namespace winnow {

absl::Status QueueFull(int max_waiting) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the queue is full (--max-waiting is ", max_waiting, "); try again later"));
}

StepLoop::StepLoop(const ServedModel& served, PageAllocator& pool)
    : max_waiting_(served.max_waiting),
      pool_(pool),
      planner_(served.capacity.planner, pool),
      runner_(served) {}

void StepLoop::Add(std::unique_ptr<Request> request, std::shared_ptr<Listener> listener) {
  planner_.Add(*request);
  arrivals_.push_back(request->id());
  calls_[arrivals_.back()] = {std::move(request), std::move(listener)};
}

void StepLoop::Fail(uint64_t id, const absl::Status& status) {
  if (const auto call = calls_.find(id); call != calls_.end()) End(*call->second.request, status);
}

void StepLoop::FailAll(const absl::Status& status) {
  while (!idle()) End(*calls_.begin()->second.request, status);
}

void StepLoop::PlanStep() {
  planner_.PlanStep(plan_);
  // Only now is it known who must wait.
  for (; !arrivals_.empty() && planner_.waiting() > max_waiting_; arrivals_.pop_back()) {
    const auto call = calls_.find(arrivals_.back());
    if (call != calls_.end() && call->second.request->state == Sequence::State::kWaiting) {
      End(*call->second.request, QueueFull(max_waiting_));
    }
  }
  arrivals_.clear();
  for (const Plan::Chunk& chunk : plan_.chunks)
    static_cast<Request*>(chunk.sequence)->answer.Start();
}

void StepLoop::RunStep() {
  runner_.Submit(plan_);
  const Runner::Results& results = runner_.Collect();
  planner_.Complete(plan_, results.lengths);
  Deliver(results);
  if (auto* outgrown = static_cast<Request*>(plan_.outgrown)) {
    outgrown->answer.Finish(v1::FINISH_REASON_CACHE_FULL);
    Finish(*outgrown);
  }
}

StepLoop::Load StepLoop::load() const {
  return {planner_.running(), planner_.waiting(), pool_.used(), planner_.swapped_pages()};
}

void StepLoop::Deliver(const Runner::Results& results) {
  // A request's rows are adjacent.
  for (size_t i = 0; i < results.rows.size();) {
    Request& request = *results.owners[i];
    bool finite = true;
    for (; i < results.rows.size() && results.owners[i] == &request; ++i) {
      const LogitsRow& row = results.rows[i];
      finite &= row.finite;
      row.rule ? request.answer.AddToken(row) : request.answer.AddPromptLogprob(row);
    }
    if (!finite) {
      End(request,
          absl::InternalError("the model's logits are not finite; the checkpoint may be damaged"));
    } else if (request.answer.finished()) {
      Finish(request);
    } else {
      calls_.at(request.id()).listener->OnShare(request.answer.TakeShare());
    }
  }
}

void StepLoop::Finish(Request& request) {
  v1::GenerateResponse last = request.answer.TakeLast();
  request.ReportCache(runner_.pool(), *last.mutable_cache());
  End(request, std::move(last));
}

void StepLoop::End(Request& request, absl::StatusOr<v1::GenerateResponse> last) {
  spdlog::debug(
      "request {} {:?} ended after {} tokens: {}", request.id(), request.answer.request_id(),
      request.computed,
      last.ok() ? v1::FinishReason_Name(last->finish_reason()) : last.status().ToString());
  planner_.End(request);
  CHECK(request.state == Sequence::State::kEnded);
  auto call = calls_.extract(request.id());
  endings_.push_back({std::move(call.mapped().listener), std::move(last)});
}

}  // namespace winnow
