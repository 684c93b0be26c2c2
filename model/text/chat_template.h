#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "model/text/jinja/template.h"
#include "winnow/v1/inference.pb.h"

namespace winnow {

// In a rendered chat, the text of message i has the source i. These are the other sources.
inline constexpr jinja::Source kContextSource = -1;
inline constexpr jinja::Source kOtherRequestSource = -2;  // reasoning and template arguments

// A message's content, or its parts joined by newlines.
std::string MessageText(const v1::Message& message);

// A checkpoint's chat template, given the variables that transformers gives it.
class ChatTemplate {
 public:
  // A template that is missing or cannot be parsed is no error until Render.
  static absl::StatusOr<ChatTemplate> Load(const std::filesystem::path& folder,
                                           std::string_view default_kwargs_json);

  // Checks and renders `messages`, `context` and `chat_template_kwargs`. Any thread may call it.
  absl::StatusOr<jinja::TracedText> Render(const v1::GenerateRequest& request) const;

 private:
  ChatTemplate(absl::StatusOr<jinja::Template> parsed, jinja::Variables defaults)
      : template_(std::move(parsed)), defaults_(std::move(defaults)) {}

  absl::StatusOr<jinja::Template> template_;
  jinja::Variables defaults_;
};

}  // namespace winnow
