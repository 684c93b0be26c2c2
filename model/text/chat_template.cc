#include "model/text/chat_template.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "model/checkpoint/file_io.h"
#include "model/status.h"
#include "model/text/unicode.h"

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

absl::StatusOr<TracedText> RequestText(std::string text, jinja::Source source,
                                       std::string_view field) {
  if (!IsUtf8(text)) return Error(field, " is not UTF-8");
  return TracedText(std::move(text), source);
}

absl::StatusOr<Value> ArgumentString(const std::string& text) {
  ASSIGN_OR_RETURN(TracedText traced,
                   RequestText(text, kOtherRequestSource, "chat_template_kwargs"));
  return Value::String(std::move(traced));
}

absl::StatusOr<Value> ArgumentValue(const google::protobuf::Value& value, int depth) {
  if (depth > jinja::kMaxDepth) {
    return Error("chat_template_kwargs is nested over ", jinja::kMaxDepth, " levels");
  }
  if (value.has_bool_value()) return Value::Bool(value.bool_value());
  if (value.has_string_value()) return ArgumentString(value.string_value());
  if (value.has_number_value()) {
    // Protobuf has only doubles, where the client most likely wrote an integer.
    const double number = value.number_value();
    const bool whole = number == std::trunc(number) && std::abs(number) <= 0x1p53;
    return whole ? Value::Integer(static_cast<int64_t>(number)) : Value::Float(number);
  }
  if (value.has_list_value()) {
    jinja::List items;
    for (const google::protobuf::Value& item : value.list_value().values()) {
      ASSIGN_OR_RETURN(items.emplace_back(), ArgumentValue(item, depth + 1));
    }
    return Value::FromList(std::move(items));
  }
  if (!value.has_struct_value()) return Value::None();
  jinja::Dict members;
  for (const auto& [key, member] : value.struct_value().fields()) {
    auto& [name, content] = members.emplace_back();
    ASSIGN_OR_RETURN(name, ArgumentString(key));
    ASSIGN_OR_RETURN(content, ArgumentValue(member, depth + 1));
  }
  // Protobuf's maps have no order, and a request must always give the same tokens.
  std::ranges::sort(members, {}, [](const auto& member) -> auto& { return member.first.str(); });
  return Value::FromDict(std::move(members));
}

// Templates print the role as their own text, and some silently drop a message of another role.
absl::StatusOr<std::string_view> TemplateRole(const v1::Message& message, std::string_view field) {
  const std::string_view role = message.role();
  if (role == "developer") return "system";
  if (role == "system" || role == "user" || role == "assistant" || role == "tool") return role;
  return Error(field, ".role must be system, developer, user, assistant or tool, not \"",
               absl::CHexEscape(role.substr(0, 40)), "\"");
}

// `content` is what goes before the message's own text.
absl::StatusOr<Value> MessageValue(const v1::Message& message, int index, TracedText content) {
  const std::string field = absl::StrCat("messages[", index, "]");
  if (!message.content().empty() && !message.parts().empty()) {
    return Error(field, " has both content and parts; give one");
  }
  ASSIGN_OR_RETURN(const std::string_view role, TemplateRole(message, field));
  ASSIGN_OR_RETURN(const TracedText text, RequestText(MessageText(message), index, field));
  content.Append(text);
  jinja::Dict members = {{Value::String("role"), Value::String(role)},
                         {Value::String("content"), Value::String(std::move(content))}};
  if (!message.reasoning().empty()) {
    ASSIGN_OR_RETURN(const TracedText reasoning,
                     RequestText(message.reasoning(), kOtherRequestSource, field + ".reasoning"));
    for (const char* name : {"reasoning", "reasoning_content"}) {
      members.emplace_back(Value::String(name), Value::String(reasoning));
    }
  }
  return Value::FromDict(std::move(members));
}

absl::StatusOr<Value> MessagesValue(const v1::GenerateRequest& request) {
  bool context_waits = request.has_context();
  jinja::List messages;
  for (int index = 0; index < request.messages_size(); ++index) {
    const v1::Message& message = request.messages(index);
    TracedText opening;
    if (message.role() == "user" && std::exchange(context_waits, false)) {
      ASSIGN_OR_RETURN(opening, RequestText(request.context(), kContextSource, "context"));
      opening.Append("\n\n");
    }
    ASSIGN_OR_RETURN(messages.emplace_back(), MessageValue(message, index, std::move(opening)));
  }
  if (context_waits) return Error("context opens the first user message, but messages has none");
  return Value::FromList(std::move(messages));
}

}  // namespace

std::string MessageText(const v1::Message& message) {
  return message.parts().empty() ? message.content() : absl::StrJoin(message.parts(), "\n");
}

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
  const std::optional<Json> kwargs = ParseObject(default_kwargs_json);
  if (!kwargs || kwargs->contains("messages")) {
    return Error("--default-chat-template-kwargs must be a JSON object of template arguments, ",
                 R"(such as {"enable_thinking": false})");
  }
  for (const auto& [name, value] : kwargs->items()) {
    ASSIGN_OR_RETURN(defaults[name], Value::FromJson(value));
  }
  return ChatTemplate(ParseTemplate(source), std::move(defaults));
}

absl::StatusOr<TracedText> ChatTemplate::Render(const v1::GenerateRequest& request) const {
  if (!template_.ok()) return Error("messages: ", template_.status().message(), "; send a prompt");
  jinja::Variables variables = defaults_;
  for (const auto& [name, value] : request.chat_template_kwargs().fields()) {
    if (name == "messages") return Error("chat_template_kwargs cannot set messages");
    ASSIGN_OR_RETURN(variables[name], ArgumentValue(value, 0));
  }
  ASSIGN_OR_RETURN(variables["messages"], MessagesValue(request));
  absl::StatusOr<TracedText> text = template_->Render(std::move(variables));
  if (text.ok()) return text;
  const bool has_arguments = !request.chat_template_kwargs().fields().empty();
  return Error(has_arguments ? "messages or chat_template_kwargs" : "messages",
               ": the chat template failed at ", text.status().message());
}

}  // namespace winnow
