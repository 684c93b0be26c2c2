#pragma once

#include <vector>

#include "cli/eval/settings.h"
#include "cli/eval/task.h"
#include "winnow/v1/inference.pb.h"

namespace winnow::eval {

// Positions in the requests of one sample.
struct Extent {
  int task_end = 0;  // of what protect=task keeps
  int context_end = 0;
  int prompt_end = 0;
  std::vector<int> ends;  // for each question, the entries that the full cache holds at last
  int furthest_end = 0;   // were an answer to run to its max_tokens
};

// The setting's eviction with a budget that holds its target share of the pages, as nearly as whole
// pages allow, and with the buffer and window that this needs. Fields that it has are kept.
v1::Eviction FitBudget(const Setting& setting, Shape shape, const Extent& extent);

// Whether a policy that reads recent text cut after the named context, and so saw the question.
bool CutAfterContext(const v1::GenerateResponse& response);

}  // namespace winnow::eval
