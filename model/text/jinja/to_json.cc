#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "model/status.h"
#include "model/text/jinja/builtins.h"

namespace winnow::jinja {
namespace {

using Kind = Value::Kind;

constexpr int64_t kMaxIndent = 16;

std::string Escape(char byte) {
  constexpr std::string_view kBytes = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  const size_t index = kBytes.find(byte);
  if (index == std::string_view::npos) return absl::StrFormat("\\u%04x", byte);
  return {'\\', kLetters[index]};
}

class JsonWriter {
 public:
  explicit JsonWriter(std::optional<int64_t> indent) : indent_(indent) {}

  absl::Status Write(const Value& value, int depth) {
    if (json_.size() > kMaxBytes || json_.spans().size() > 4 * kMaxItems) return TooLarge();
    switch (value.kind()) {
      case Kind::kNone:
        json_.Append("null");
        return absl::OkStatus();
      case Kind::kBool:
        json_.Append(value.IsTruthy() ? "true" : "false");
        return absl::OkStatus();
      case Kind::kInteger:
      case Kind::kFloat:
        if (!std::isfinite(value.number())) return Error("JSON has only finite numbers");
        json_.Append(*value.ToText());
        return absl::OkStatus();
      case Kind::kString:
        return WriteString(value.text());
      case Kind::kList:
        return WriteAll("[]", value.list(), depth,
                        [&](const Value& item) { return Write(item, depth + 1); });
      case Kind::kDict:
        return WriteAll("{}", value.dict(), depth, [&](const auto& member) {
          if (!member.first.is(Kind::kString)) return Error("JSON's keys must be strings");
          RETURN_IF_ERROR(WriteString(member.first.text()));
          json_.Append(": ");
          return Write(member.second, depth + 1);
        });
      default:
        return Error("'tojson' does not take ", value.kind_name());
    }
  }

  TracedText Finish() && { return std::move(json_); }

 private:
  absl::Status WriteString(const TracedText& text) {
    json_.Append("\"");
    size_t done = 0;
    for (size_t i = 0, escapes = 0; i < text.size(); ++i) {
      const char byte = text.str()[i];
      if (static_cast<uint8_t>(byte) >= ' ' && byte != '"' && byte != '\\') continue;
      if (++escapes > kMaxItems) return TooLarge();
      if (done < i) json_.Append(text.Slice(done, i));
      json_.AppendRespelled(text, i, Escape(byte));
      done = i + 1;
    }
    json_.Append(text.Slice(done, text.size()));
    json_.Append("\"");
    return absl::OkStatus();
  }

  template <typename Elements, typename WriteOne>
  absl::Status WriteAll(std::string_view brackets, const Elements& elements, int depth,
                        WriteOne write_one) {
    json_.Append(brackets.substr(0, 1));
    for (const auto& element : elements) {
      if (&element != elements.data()) json_.Append(indent_ ? "," : ", ");
      BreakLine(depth + 1);
      RETURN_IF_ERROR(write_one(element));
    }
    if (!elements.empty()) BreakLine(depth);
    json_.Append(brackets.substr(1));
    return absl::OkStatus();
  }

  void BreakLine(int depth) {
    if (indent_) json_.Append("\n" + std::string(*indent_ * depth, ' '));
  }

  std::optional<int64_t> indent_;
  TracedText json_;
};

}  // namespace

absl::StatusOr<Value> ToJson(const Value& subject, const Call& call) {
  ASSIGN_OR_RETURN(const List arguments, call.Bind({"ensure_ascii", "indent"}));
  if (arguments[0].IsTruthy()) return Error("'tojson' with ensure_ascii is not supported");
  std::optional<int64_t> indent;
  if (const Value& width = arguments[1]; !width.is(Kind::kUndefined) && !width.is(Kind::kNone)) {
    if (!width.is_integral() || width.integer() < 0 || width.integer() > kMaxIndent) {
      return Error("the indent of 'tojson' must be from 0 to ", kMaxIndent);
    }
    indent = width.integer();
  }
  JsonWriter writer(indent);
  RETURN_IF_ERROR(writer.Write(subject, 0));
  return Value::String(std::move(writer).Finish());
}

}  // namespace winnow::jinja
