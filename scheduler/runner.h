#pragma once

#include <span>
#include <vector>

#include "model/transformer.h"
#include "scheduler/plan/plan.h"
#include "scheduler/request.h"
#include "scheduler/served_model.h"

namespace winnow {

// Carries out plans on the device. Every sequence in a plan must be a Request. For one thread.
class Runner {
 public:
  struct Results {
    // A prompt token's log-probability, or with a `rule`, a new token; and whose each is.
    std::vector<LogitsRow> rows;
    std::vector<Request*> owners;
    CutLengths lengths;
  };

  explicit Runner(const ServedModel& served);

  const PagePool& pool() const { return pool_; }

  // Starts a step. It feeds sampled tokens to the next step itself, so a caller need not have
  // seen them to plan it. On the CPU the step is done when this returns.
  void Submit(const Plan& plan);

  // The results of the step that was last submitted. Valid until the next is.
  const Results& Collect() const { return results_; }

 private:
  RecentQueries RecentOf(const Request& request, int seat) const;
  // Calls `visit` with each range of device memory that a swap moves.
  template <typename Visit>
  void ForEachSwapped(const Plan::Transfer& transfer, const Visit& visit) const;
  void SwapOut(const Plan::Transfer& transfer);
  void SwapIn(const Plan::Transfer& transfer);
  void AddToBatch(const Plan::Chunk& chunk);
  int AddOutputs(const Plan::Chunk& chunk);
  void ReadOutputs();
  void Evict(const Plan::Eviction& eviction);

  const Model& model_;
  Kernels& kernels_;
  Transformer transformer_;
  PagePool pool_;
  size_t position_bytes_;  // of one position's queries in all layers
  int seats_;
  // [kMostRecentQueries][seats_][position_bytes_], so that short windows leave most untouched.
  std::byte* recent_;
  Batch batch_;
  std::vector<Logprob> alternatives_;  // [step_tokens][kMaxLogprobs]
  Results results_;
};

}  // namespace winnow
