#include "server/http/openai/chat.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "google/protobuf/json/json.h"
#include "model/status.h"

namespace winnow {
namespace {

absl::Status CheckKind(const Field& type, std::string_view supported) {
  ASSIGN_OR_RETURN(const std::string name, type.StringOrEmpty());
  if (name.empty() || name == supported) return absl::OkStatus();
  return type.Error(absl::StrCat("\"", name, "\" is not supported; only \"", supported, "\" is"));
}

absl::Status ReadContent(const Field& content, v1::Message& message) {
  if (!content.json().is_array()) {
    if (content.given() && !content.json().is_string()) {
      return content.MustBe("a string or a list of parts");
    }
    message.set_content(*content.StringOrEmpty());
    return absl::OkStatus();
  }
  return content.ForEach([&](const Field& part) {
    RETURN_IF_ERROR(CheckKind(part["type"], "text"));
    ASSIGN_OR_RETURN(*message.add_parts(),
                     (part.json().is_object() ? part["text"] : part).String());
    return absl::OkStatus();
  });
}

absl::Status ReadToolCall(const Field& field, v1::ToolCall& call) {
  RETURN_IF_ERROR(field.CheckObject());
  RETURN_IF_ERROR(CheckKind(field["type"], "function"));
  ASSIGN_OR_RETURN(*call.mutable_id(), field["id"].StringOrEmpty());
  ASSIGN_OR_RETURN(*call.mutable_name(), field["function"]["name"].String());
  const Field arguments = field["function"]["arguments"];
  ASSIGN_OR_RETURN(*call.mutable_arguments(), arguments.json().is_object()
                                                  ? Dump(arguments.json())
                                                  : arguments.StringOrEmpty());
  return absl::OkStatus();
}

absl::Status ReadMessage(const Field& field, v1::Message& message) {
  RETURN_IF_ERROR(field.CheckObject());
  for (const char* name : {"function_call", "audio", "images"}) {
    if (!field[name].blank()) return field[name].Error("is not supported");
  }
  ASSIGN_OR_RETURN(*message.mutable_role(), field["role"].String());
  RETURN_IF_ERROR(ReadContent(field["content"], message));
  if (!field["parts"].blank()) RETURN_IF_ERROR(ReadContent(field["parts"], message));
  const char* reasoning = field["reasoning"].given() ? "reasoning" : "reasoning_content";
  ASSIGN_OR_RETURN(*message.mutable_reasoning(), field[reasoning].StringOrEmpty());
  ASSIGN_OR_RETURN(*message.mutable_name(), field["name"].StringOrEmpty());
  ASSIGN_OR_RETURN(*message.mutable_tool_call_id(), field["tool_call_id"].StringOrEmpty());
  return field["tool_calls"].ForEach(
      [&](const Field& call) { return ReadToolCall(call, *message.add_tool_calls()); });
}

absl::Status ReadTools(const Field& body, v1::GenerateRequest& request) {
  const Field choice = body["tool_choice"];
  if (choice.json() == "none") {
    request.set_tool_choice(v1::TOOL_CHOICE_NONE);
  } else if (!choice.blank() && choice.json() != "auto") {
    return choice.Error(R"(must be "auto" or "none"; forcing a tool is not supported)");
  }
  return body["tools"].ForEach([&](const Field& tool) {
    RETURN_IF_ERROR(tool.CheckObject());
    RETURN_IF_ERROR(CheckKind(tool["type"], "function"));
    request.add_tools(Dump(tool.json()));
    return absl::OkStatus();
  });
}

absl::Status ReadTemplateArguments(const Field& body, v1::GenerateRequest& request) {
  if (const Field kwargs = body["chat_template_kwargs"]; kwargs.given()) {
    RETURN_IF_ERROR(kwargs.CheckObject());
    const absl::Status parsed = google::protobuf::json::JsonStringToMessage(
        Dump(kwargs.json()), request.mutable_chat_template_kwargs());
    if (!parsed.ok()) return kwargs.Error(absl::StrCat("cannot be read: ", parsed.message()));
  }
  if (const Field open_turn = body["add_generation_prompt"]; open_turn.given()) {
    ASSIGN_OR_RETURN(const bool wanted, open_turn.BoolOr(true));
    auto& arguments = *request.mutable_chat_template_kwargs()->mutable_fields();
    arguments["add_generation_prompt"].set_bool_value(wanted);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadChat(const Field& body, v1::GenerateRequest& request) {
  RETURN_IF_ERROR(body["messages"].ForEach(
      [&](const Field& message) { return ReadMessage(message, *request.add_messages()); }));
  RETURN_IF_ERROR(ReadTools(body, request));
  return ReadTemplateArguments(body, request);
}

}  // namespace winnow
