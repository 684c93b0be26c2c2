#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/eval/runner.h"
#include "cli/eval/scoring.h"
#include "cli/eval/tables.h"

namespace winnow::eval {

// A sample that the server cannot hold. It is left out of every row.
struct TooLong {
  std::string task;
  int index = 0;
  std::optional<int> line;  // of its first question
  std::string cause;
};

// What was asked for, with the defaults filled in.
struct Conditions {
  std::vector<std::string> tasks;
  std::string data;
  std::string text;
  std::vector<double> held;
  std::optional<int> samples;
  int length = 0;
  int seed = 0;
  int concurrency = 0;
  double max_loss = 0;
  v1::GenerateRequest sampling;
};

struct Findings {
  v1::GetServerInfoResponse server;
  Conditions conditions;
  std::vector<Table> tables;
  std::vector<TooLong> too_long;
  std::vector<std::string> notes;
  int64_t planned_samples = 0;
  int64_t finished_samples = 0;  // those that were too long included
  int64_t prefilled_tokens = 0;
  double seconds = 0;
};

// Tables, then advice.
std::string TextReport(const Findings& findings);

// The same facts and more. What was not measured, or has no bound, is null.
std::string JsonReport(const Findings& findings);

// One line of JSON for each answer.
std::string AnswerLines(const Experiment& experiment, const Answers& answers,
                        const std::vector<Trial>& trials);

}  // namespace winnow::eval
