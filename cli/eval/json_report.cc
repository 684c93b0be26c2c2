#include <cmath>
#include <optional>
#include <string>

#include "cli/eval/advice.h"
#include "cli/eval/report.h"
#include "google/protobuf/json/json.h"
#include "nlohmann/json.hpp"
#include "server/eviction_text.h"

namespace winnow::eval {
namespace {

using Json = nlohmann::ordered_json;

// The name of a file need not be UTF-8.
std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

template <typename Value>
Json OrNull(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json IntervalJson(const std::optional<Estimate>& estimate) {
  if (!estimate || !std::isfinite(estimate->high)) return nullptr;
  return Json::array({estimate->low, estimate->high});
}

Json RowJson(const Table& table, const Row& row) {
  const auto of_answers = [&](double mean) {
    return table.shape == Shape::kReading ? Json() : Json(mean);
  };
  return {
      {"task", table.task},
      {"label", row.label},
      {"eviction", row.eviction},
      {"metric", NameOf(table.metric)},
      {"score", row.score.mean},
      {"interval", IntervalJson(row.score)},
      {"loss", row.loss ? Json(row.loss->mean) : Json()},
      {"loss_interval", IntervalJson(row.loss)},
      {"bytes", std::llround(row.bytes)},
      {"peak_bytes", std::llround(row.peak_bytes)},
      {"full_bytes", std::llround(row.full_bytes)},
      {"held", row.held},
      {"share", row.share},
      {"target", OrNull(row.target)},
      {"missed_target", row.MissesTarget()},
      {"budgets", row.least_budget ? Json::array({*row.least_budget, *row.most_budget}) : Json()},
      {"full_cache_fails", table.full_cache_fails},
      {"saw_question", row.saw_question},
      {"answer_tokens", of_answers(row.answer_tokens)},
      {"looping", of_answers(row.looping)},
      {"cut_off", of_answers(row.cut_off)},
      {"samples", table.samples.size()},
      {"questions", table.questions},
      {"sample_indices", table.samples},
      {"sample_scores", row.sample_scores}};
}

Json AdviceJson(const Table& table, double max_loss) {
  const Advice advice = Advise(table, max_loss);
  return {{"task", table.task},
          {"eviction", advice.row ? Json(advice.row->eviction) : Json()},
          {"share", advice.row ? Json(advice.row->share) : Json()},
          {"supported", advice.supported},
          {"text", advice.text}};
}

Json ConditionsJson(const Conditions& conditions) {
  std::string sampling;
  google::protobuf::json::MessageToJsonString(conditions.sampling, &sampling,
                                              {.preserve_proto_field_names = true})
      .IgnoreError();
  return {{"tasks", conditions.tasks},
          {"data", OrNull(conditions.data)},
          {"text", OrNull(conditions.text)},
          {"held", conditions.held},
          {"samples", OrNull(conditions.samples)},
          {"length", conditions.length},
          {"seed", conditions.seed},
          {"concurrency", conditions.concurrency},
          {"max_loss", conditions.max_loss},
          {"sampling", Json::parse(sampling)}};
}

}  // namespace

std::string JsonReport(const Findings& findings) {
  Json rows = Json::array();
  Json advice = Json::array();
  for (const Table& table : findings.tables) {
    for (const Row& row : table.rows) rows.push_back(RowJson(table, row));
    if (table.metric != Metric::kKl)
      advice.push_back(AdviceJson(table, findings.conditions.max_loss));
  }
  Json too_long = Json::array();
  for (const TooLong& sample : findings.too_long) {
    too_long.push_back({{"task", sample.task},
                        {"sample", sample.index},
                        {"line", OrNull(sample.line)},
                        {"cause", sample.cause}});
  }
  const v1::GetServerInfoResponse& server = findings.server;
  return Dump({{"model", server.model()},
               {"device", server.device()},
               {"dtype", server.dtype()},
               {"version", server.version()},
               {"options", ConditionsJson(findings.conditions)},
               {"complete", findings.finished_samples == findings.planned_samples},
               {"seconds", findings.seconds},
               {"prefilled_tokens", findings.prefilled_tokens},
               {"rows", rows},
               {"too_long", too_long},
               {"notes", findings.notes},
               {"advice", advice}},
              2);
}

std::string AnswerLines(const Experiment& experiment, const Answers& answers,
                        const std::vector<Trial>& trials) {
  if (experiment.task.shape == Shape::kReading) return "";
  std::string lines;
  for (size_t i = 0; i < answers.sample.questions.size(); ++i) {
    const Question& question = answers.sample.questions[i];
    for (size_t setting = 0; setting < trials.size(); ++setting) {
      const v1::GenerateResponse& response = answers.responses[setting][i];
      const Outcome& outcome = trials[setting].outcomes[i];
      lines += Dump({{"task", experiment.task.name},
                     {"sample", answers.index},
                     {"line", OrNull(question.line)},
                     {"label", experiment.settings[setting].label},
                     {"target", OrNull(experiment.settings[setting].target)},
                     {"eviction", FormatEviction(trials[setting].eviction)},
                     {"question", question.text},
                     {"answers", question.answers},
                     {"text", response.text()},
                     {"reasoning", response.reasoning()},
                     {"score", outcome.score},
                     {"tokens", outcome.tokens},
                     {"cut_off", outcome.cut_off},
                     {"bytes", outcome.bytes},
                     {"full_bytes", outcome.full_bytes}},
                    -1);
    }
  }
  return lines;
}

}  // namespace winnow::eval
