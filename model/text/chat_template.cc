#include "model/text/chat_template.h"

#include <nlohmann/json.hpp>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "model/checkpoint/file_io.h"
#include "model/checkpoint/json_faults.h"
#include "model/status.h"
#include "model/text/chat_variables.h"

namespace winnow {
namespace {

using jinja::Error;
using jinja::TracedText;
using jinja::Value;
using Json = nlohmann::ordered_json;

// Empty if there is no such file.
absl::StatusOr<std::string> ReadOptionalFile(const std::filesystem::path& path) {
  const absl::StatusOr<MappedFile> file = MapFile(path);
  if (file.ok()) return std::string(file->text());
  if (absl::IsNotFound(file.status())) return "";
  return file.status();
}

// An empty text is an empty object.
std::optional<Json> ParseObject(std::string_view text) {
  Json json = Json::parse(text.empty() ? "{}" : text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return std::nullopt;
  return json;
}

absl::StatusOr<Json> ReadOptionalObject(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadOptionalFile(path));
  RETURN_IF_ERROR(CheckJsonDepth(text, path.string()));
  std::optional<Json> json = ParseObject(text);
  if (!json) return Error(path.string(), " is not a JSON object; fetch the checkpoint again");
  return *std::move(json);
}

// The member's text, or nothing if `object` has no such string.
std::string TextOf(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

// The config has one template, or a list of named ones.
std::string ConfiguredTemplate(const Json& config) {
  for (const Json& named : config.value("chat_template", Json())) {
    if (TextOf(named, "name") == "default") return TextOf(named, "template");
  }
  return TextOf(config, "chat_template");
}

absl::StatusOr<jinja::Template> ParseTemplate(std::string_view source) {
  if (source.empty()) return Error("the model has no chat template");
  absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(source);
  if (parsed.ok()) return parsed;
  return Error("the model's chat template cannot be used (", parsed.status().message(), ")");
}

// Each is a string, or an object with the string as its content.
void AddSpecialTokens(const Json& config, jinja::Variables& variables) {
  for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
    const std::string token = TextOf(config, name) + TextOf(config.value(name, Json()), "content");
    if (!token.empty()) variables.try_emplace(name, Value::String(token));
  }
}

// Many templates know nothing of tools, and skip what they do not know.
absl::Status CheckNothingDropped(const v1::GenerateRequest& request, const TracedText& rendered) {
  absl::flat_hash_set<jinja::Source> shown;
  for (const TracedText::Span& span : rendered.spans()) shown.insert(span.source);
  const auto dropped = [](const auto&... field) {
    return Error(field..., ": the model's chat template would leave this out of the prompt; ",
                 "serve a model that supports tools, such as Qwen3 or Llama 3.1");
  };
  if (!request.tools().empty() && !shown.contains(kToolsSource)) return dropped("tools");
  for (int index = 0; index < request.messages_size(); ++index) {
    const v1::Message& message = request.messages(index);
    if (!message.tool_calls().empty() && !shown.contains(CallsSource(index))) {
      return dropped("messages[", index, "].tool_calls");
    }
    if (message.role() == "tool" && !shown.contains(index)) {
      return dropped("messages[", index, "], a tool's result");
    }
  }
  return absl::OkStatus();
}

// A model writes its calls as its template shows an earlier one.
CallFormat FindCallFormat(const ChatTemplate& chat_template) {
  v1::GenerateRequest request;
  request.add_tools(R"({"type": "function", "function": {"name": "f", "description": "",
                        "parameters": {"type": "object", "properties": {}}}})");
  request.add_messages()->set_role("user");
  v1::Message& answer = *request.add_messages();
  answer.set_role("assistant");
  v1::ToolCall& call = *answer.add_tool_calls();
  call.set_name("f");
  call.set_arguments(R"({"x": 1})");
  std::string text = chat_template.Render(request).value_or(TracedText()).str();
  std::erase_if(text, [](char byte) { return absl::ascii_isspace(byte); });
  if (absl::StrContains(text, R"(<tool_call>{"name":"f","arguments":{"x":1}}</tool_call>)")) {
    return CallFormat::kTagged;
  }
  const bool is_bare = absl::StrContains(text, R"({"name":"f","parameters":{"x":1}})");
  return is_bare ? CallFormat::kBare : CallFormat::kNone;
}

}  // namespace

absl::StatusOr<ChatTemplate> ChatTemplate::Load(const std::filesystem::path& folder,
                                                std::string_view default_kwargs_json) {
  ASSIGN_OR_RETURN(const Json config, ReadOptionalObject(folder / "tokenizer_config.json"));
  ASSIGN_OR_RETURN(const Json tokens, ReadOptionalObject(folder / "special_tokens_map.json"));
  ASSIGN_OR_RETURN(std::string source, ReadOptionalFile(folder / "chat_template.jinja"));
  if (source.empty()) source = ConfiguredTemplate(config);

  jinja::Variables defaults = {{"tools", Value::None()},
                               {"documents", Value::None()},
                               {"add_generation_prompt", Value::Bool(true)}};
  AddSpecialTokens(config, defaults);
  AddSpecialTokens(tokens, defaults);
  RETURN_IF_ERROR(CheckJsonDepth(default_kwargs_json, "--default-chat-template-kwargs"));
  const std::optional<Json> kwargs = ParseObject(default_kwargs_json);
  if (!kwargs || kwargs->contains("messages")) {
    return Error("--default-chat-template-kwargs must be a JSON object of template arguments, ",
                 R"(such as {"enable_thinking": false})");
  }
  for (const auto& [name, value] : kwargs->items()) {
    ASSIGN_OR_RETURN(defaults[name], Value::FromJson(value));
  }
  ChatTemplate loaded(ParseTemplate(source), std::move(defaults));
  loaded.call_format_ = FindCallFormat(loaded);
  return loaded;
}

absl::StatusOr<TracedText> ChatTemplate::Render(const v1::GenerateRequest& request) const {
  if (!template_.ok()) return Error("messages: ", template_.status().message(), "; send a prompt");
  jinja::Variables variables = defaults_;
  RETURN_IF_ERROR(SetChatVariables(request, variables));
  absl::StatusOr<TracedText> text = template_->Render(std::move(variables));
  if (!text.ok()) {
    return Error("messages", request.tools().empty() ? "" : " or tools",
                 request.chat_template_kwargs().fields().empty() ? "" : " or chat_template_kwargs",
                 ": the chat template failed at ", text.status().message());
  }
  RETURN_IF_ERROR(CheckNothingDropped(request, *text));
  return text;
}

}  // namespace winnow
