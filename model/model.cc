#include "model/model.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "model/checkpoint/hub.h"
#include "model/host.h"
#include "model/status.h"

namespace winnow {
namespace {

absl::Status CheckFitsMemory(const ModelConfig& config, DType dtype) {
  const int64_t needed = Weights::Bytes(config, dtype);
  const int64_t available = AvailableMemory();
  if (needed <= available) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the weights need %d MiB, but only %d MiB of memory is available; use a smaller model or add memory",
      needed >> 20, available >> 20));
}

}  // namespace

absl::StatusOr<Model> Model::Load(const ModelOptions& options) {
  Model model{.name = options.model};
  ASSIGN_OR_RETURN(model.device, Device::Open(options.device, options.dtype, options.threads));
  ASSIGN_OR_RETURN(const std::filesystem::path folder,
                   FetchCheckpoint(options.model, options.revision,
                                   options.dummy_weights ? Files::kModelWithoutWeights : Files::kModel));
  ASSIGN_OR_RETURN(model.config, ReadModelConfig(folder, options.hf_overrides));
  RETURN_IF_ERROR(CheckFitsMemory(model.config, model.device.dtype));

  std::optional<Safetensors> file;
  if (!options.dummy_weights) {
    ASSIGN_OR_RETURN(file, Safetensors::Open(folder));
  }
  if (options.dummy_weights && !std::filesystem::exists(folder / "tokenizer.json")) {
    ASSIGN_OR_RETURN(model.text, PromptBuilder::Load(folder, ""));
    model.drawable_tokens = model.config.vocab_size;
  } else {
    ASSIGN_OR_RETURN(model.text, PromptBuilder::Load(folder, options.default_chat_template_kwargs));
    model.drawable_tokens = std::min(model.config.vocab_size, model.text->tokenizer().size());
  }
  ASSIGN_OR_RETURN(model.weights, Weights::Load(model.config, std::move(file), model.device));
  return model;
}

}  // namespace winnow
