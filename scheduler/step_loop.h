#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "scheduler/listener.h"
#include "scheduler/plan/planner.h"
#include "scheduler/request.h"
#include "scheduler/runner.h"

namespace winnow {

// The accepted requests, and the step that advances them: plan, run, and hand out the results.
// It has no thread and no lock of its own.
class StepLoop {
 public:
  struct Load {
    int running = 0;
    int waiting = 0;
    int64_t used_pages = 0;
    int64_t swapped_pages = 0;
  };

  // A request that has ended, and whose listener has yet to be told.
  struct Ending {
    std::shared_ptr<Listener> listener;
    absl::StatusOr<v1::GenerateResponse> last;
  };

  // Requests must have been created for `pool`.
  StepLoop(const ServedModel& served, PageAllocator& pool);

  void Add(std::unique_ptr<Request> request, std::shared_ptr<Listener> listener);
  // Does nothing if the request has ended.
  void Fail(uint64_t id, const absl::Status& status);
  void FailAll(const absl::Status& status);

  // Also refuses those of the requests added since the last call that overfill the queue.
  void PlanStep();
  void RunStep();

  bool idle() const { return calls_.empty(); }
  Load load() const;
  std::vector<Ending> TakeEndings() { return std::exchange(endings_, {}); }

 private:
  struct Call {
    std::unique_ptr<Request> request;
    std::shared_ptr<Listener> listener;
  };

  void Deliver(const Runner::Results& results);
  void Finish(Request& request);
  void End(Request& request, absl::StatusOr<v1::GenerateResponse> last);

  int max_waiting_;
  PageAllocator& pool_;
  Planner planner_;
  Runner runner_;
  Plan plan_;
  absl::flat_hash_map<uint64_t, Call> calls_;
  std::vector<uint64_t> arrivals_;
  std::vector<Ending> endings_;
};

// The refusal of a request that finds `max_waiting` others waiting.
absl::Status QueueFull(int max_waiting);

}  // namespace winnow
