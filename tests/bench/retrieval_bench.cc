// Hides six numbers in 1,400 tokens of prose, compresses that, and then asks for each number.
//
// usage: retrieval_bench MODEL PROSE_FILE DOCUMENTS EVICTION...
//
// It runs the server's own prompts, policies and kernels, but without its scheduler, so that one
// compression serves all six questions. As in RULER the answer's first words are given; an answer
// is right if greedy decoding goes on with the number.

#include <algorithm>
#include <array>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "cli/document.h"
#include "compression/kvzap_predictor.h"
#include "compression/registry.h"
#include "compression/training/solo_run.h"
#include "model/status.h"
#include "server/eviction_text.h"

namespace winnow {
namespace {

constexpr int kProseTokens = 1400;
constexpr std::array kKeys = {"falcon", "harbour", "violin", "glacier", "lantern", "orchard"};

struct Document {
  std::string text;
  std::array<int, kKeys.size()> numbers{};
};

Document MakeDocument(const std::vector<TokenId>& prose, const Tokenizer& tokenizer, int seed) {
  std::mt19937 random(seed);
  Document document;
  for (const TokenId token :
       std::span(prose).subspan(random() % (prose.size() - kProseTokens), kProseTokens)) {
    document.text += tokenizer.Bytes(token);
  }
  // One in each sixth, at the end of a sentence; from the back, so that offsets hold.
  const size_t part = document.text.size() / kKeys.size();
  for (size_t i = kKeys.size(); i-- > 0;) {
    document.numbers[i] = 100000 + random() % 900000;
    const size_t stop = document.text.rfind(". ", i * part + random() % part);
    document.text.insert(
        stop == std::string::npos ? 0 : stop + 2,
        absl::StrFormat("The secret number for %s is %d. ", kKeys[i], document.numbers[i]));
  }
  return document;
}

struct Tally {
  int right = 0;
  double kept = 0;
};

class Examiner {
 public:
  Examiner(const Model& model, const KvZapPredictor& predictor)
      : model_(model),
        assets_{model.text.get(), &predictor},
        plain_(model, nullptr, 3 * kProseTokens),
        predicted_(model, &predictor.network, 3 * kProseTokens) {}

  absl::Status Examine(const Document& document, const std::string& setting, Tally& tally) {
    ASSIGN_OR_RETURN(v1::Eviction eviction, ParseEviction(setting));
    ASSIGN_OR_RETURN(eviction, ResolveEviction(eviction, assets_));
    ASSIGN_OR_RETURN(const Prompt first, Ask(document, 0));
    const std::unique_ptr<Policy> policy = MakePolicy(eviction, first, assets_);
    if (policy->recording().recent_queries > 0)
      return absl::UnimplementedError("no recent queries are kept here");

    SoloRun& run = policy->recording().predictions ? predicted_ : plain_;
    run.Read(std::span(first.tokens).first(first.context_end));
    if (const auto cut = policy->NextCut(0); cut && cut->position == first.context_end) {
      for (const Replay& replay : cut->replays) run.Rehearse(replay);
      run.Evict(cut->candidates, cut->selection);
    }
    tally.kept += run.kept_share();
    for (size_t key = 0; key < kKeys.size(); ++key) {
      ASSIGN_OR_RETURN(const bool right, Answers(run, document, key));
      tally.right += right ? 1 : 0;
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Prompt> Ask(const Document& document, size_t key) const {
    v1::GenerateRequest request;
    request.set_context(document.text);
    v1::Message& message = *request.add_messages();
    message.set_role("user");
    message.set_content(absl::StrFormat("What is the secret number for %s?", kKeys[key]));
    return model_.text->Build(request);
  }

  absl::StatusOr<bool> Answers(SoloRun& run, const Document& document, size_t key) const {
    const Tokenizer& tokenizer = model_.text->tokenizer();
    ASSIGN_OR_RETURN(const Prompt prompt, Ask(document, key));
    ASSIGN_OR_RETURN(const auto opening, tokenizer.EncodeText(absl::StrFormat(
                                             "The secret number for %s is ", kKeys[key])));
    ASSIGN_OR_RETURN(const auto number,
                     tokenizer.EncodeText(std::to_string(document.numbers[key])));
    std::vector<TokenId> tokens(prompt.tokens.begin() + prompt.context_end, prompt.tokens.end());
    tokens.insert(tokens.end(), opening.begin(), opening.end());
    tokens.insert(tokens.end(), number.begin(), number.end() - 1);
    const std::vector<float> logits = run.Predict(tokens, number.size());
    for (size_t i = 0, width = model_.config.vocab_size; i < number.size(); ++i) {
      const auto row = std::span(logits).subspan(i * width, width);
      if (std::ranges::max_element(row) - row.begin() != number[i]) return false;
    }
    return true;
  }

  const Model& model_;
  PolicyAssets assets_;
  SoloRun plain_;
  SoloRun predicted_;
};

absl::Status Run(const std::vector<std::string>& arguments) {
  int documents = 0;
  if (arguments.size() < 4 || !absl::SimpleAtoi(arguments[2], &documents)) {
    return absl::InvalidArgumentError(
        "usage: retrieval_bench MODEL PROSE_FILE DOCUMENTS EVICTION...");
  }
  ASSIGN_OR_RETURN(const Model model, Model::Load({.model = arguments[0]}));
  ASSIGN_OR_RETURN(const KvZapPredictor predictor,
                   KvZapPredictor::Load(KvZapPredictor::DefaultFor(model).value_or(""), model));
  ASSIGN_OR_RETURN(std::string text, ReadDocument(arguments[1]));
  text = absl::StrReplaceAll(text, {{"\n", " "}});
  absl::RemoveExtraAsciiWhitespace(&text);
  ASSIGN_OR_RETURN(const std::vector<TokenId> prose, model.text->tokenizer().EncodeText(text));
  if (prose.size() <= kProseTokens) return absl::InvalidArgumentError("the prose is too short");

  Examiner examiner(model, predictor);
  for (const std::string& setting : std::span(arguments).subspan(3)) {
    Tally tally;
    for (int seed = 0; seed < documents; ++seed) {
      RETURN_IF_ERROR(
          examiner.Examine(MakeDocument(prose, model.text->tokenizer(), seed), setting, tally));
    }
    std::cout << absl::StrFormat("%-40s %3d of %d right, %.1f%% of the entries\n", setting,
                                 tally.right, documents * kKeys.size(),
                                 100 * tally.kept / documents)
              << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace winnow

int main(int argc, char** argv) {
  const absl::Status status = winnow::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
