#pragma once

#include <filesystem>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "model/text/jinja/template.h"
#include "model/text/prompt.h"
#include "winnow/v1/inference.pb.h"

namespace winnow {

// A checkpoint's chat template, given the variables that transformers gives it.
class ChatTemplate {
 public:
  // A template that is missing or cannot be parsed is no error until Render.
  static absl::StatusOr<ChatTemplate> Load(const std::filesystem::path& folder,
                                           std::string_view default_kwargs_json);

  // Checks and renders a chat, whose sources are those of chat_variables.h. Any thread may call it.
  absl::StatusOr<jinja::TracedText> Render(const v1::GenerateRequest& request) const;

  CallFormat call_format() const { return call_format_; }

 private:
  ChatTemplate(absl::StatusOr<jinja::Template> parsed, jinja::Variables defaults)
      : template_(std::move(parsed)), defaults_(std::move(defaults)) {}

  absl::StatusOr<jinja::Template> template_;
  jinja::Variables defaults_;
  CallFormat call_format_ = CallFormat::kNone;
};

}  // namespace winnow
