#include "model/text/jinja/builtins.h"

#include <algorithm>
#include <cstdint>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "model/status.h"
#include "model/text/jinja/operators.h"

namespace winnow::jinja {
namespace {

using Kind = Value::Kind;

absl::StatusOr<Value> MakeNamespace(const Call& call) {
  if (!call.positional.empty()) return call.BadArgument(call.positional.front());
  Value result = Value::Namespace();
  for (const auto& [name, value] : call.named) {
    if (value.is(Kind::kNamespace)) return call.BadArgument(value);
    result.attributes()[name] = value;
  }
  return result;
}

absl::StatusOr<Value> Range(const Call& call) {
  ASSIGN_OR_RETURN(List bounds, call.Bind({"start", "stop", "step"}));
  if (bounds[1].is(Kind::kUndefined)) bounds[1] = std::exchange(bounds[0], Value::Integer(0));
  if (bounds[2].is(Kind::kUndefined)) bounds[2] = Value::Integer(1);
  for (const Value& bound : bounds) {
    if (!bound.is_integral()) return call.BadArgument(bound);
    if (!std::in_range<int32_t>(bound.integer())) return TooLarge();
  }
  const int64_t stop = bounds[1].integer();
  const int64_t step = bounds[2].integer();
  if (step == 0) return Error("a range's step cannot be zero");
  List items;
  for (int64_t i = bounds[0].integer(); step > 0 ? i < stop : i > stop; i += step) {
    if (items.size() == kMaxItems) return TooLarge();
    items.push_back(Value::Integer(i));
  }
  return Value::FromList(std::move(items));
}

// The operator that a test with one argument stands for, or nothing.
std::string_view OperatorOfTest(std::string_view name) {
  if (name == "equalto" || name == "eq" || name == "==") return "==";
  if (name == "ne" || name == "!=") return "!=";
  return name == "in" ? name : "";
}

}  // namespace

absl::StatusOr<List> Call::Bind(std::initializer_list<std::string_view> parameters) const {
  if (positional.size() > parameters.size()) {
    return Error("'", name, "' supports at most ", parameters.size(), " arguments");
  }
  List values = positional;
  values.resize(parameters.size());
  for (const auto& [keyword, value] : named) {
    const auto* parameter = std::ranges::find(parameters, keyword);
    if (parameter == parameters.end()) {
      return Error("the argument '", keyword, "' of '", name, "' is not supported");
    }
    values[parameter - parameters.begin()] = value;
  }
  return values;
}

absl::Status Call::BadArgument(const Value& argument) const {
  return Error("'", name, "' does not take ", argument.kind_name());
}

absl::StatusOr<Value> CallTest(const Value& subject, const Call& call) {
  const std::string_view name = call.name;
  if (const std::string_view comparison = OperatorOfTest(name); !comparison.empty()) {
    ASSIGN_OR_RETURN(const List arguments, call.Bind({"other"}));
    return ApplyOperator(comparison, subject, arguments[0]);
  }
  if (name == "defined") return Value::Bool(!subject.is(Kind::kUndefined));
  if (name == "undefined") return Value::Bool(subject.is(Kind::kUndefined));
  if (name == "none") return Value::Bool(subject.is(Kind::kNone));
  if (name == "boolean") return Value::Bool(subject.is(Kind::kBool));
  if (name == "true") return Value::Bool(subject.is(Kind::kBool) && subject.IsTruthy());
  if (name == "false") return Value::Bool(subject.is(Kind::kBool) && !subject.IsTruthy());
  if (name == "integer") return Value::Bool(subject.is(Kind::kInteger));
  if (name == "float") return Value::Bool(subject.is(Kind::kFloat));
  if (name == "number") return Value::Bool(subject.is_number());
  if (name == "string") return Value::Bool(subject.is(Kind::kString));
  if (name == "mapping") return Value::Bool(subject.is(Kind::kDict));
  if (name == "iterable" || name == "sequence") {
    return Value::Bool(subject.is(Kind::kUndefined) || subject.is(Kind::kString) ||
                       subject.is(Kind::kList) || subject.is(Kind::kDict));
  }
  return Error("the test '", name, "' is not supported");
}

bool IsFunction(std::string_view name) {
  return name == "namespace" || name == "range" || name == "raise_exception" ||
         name == "strftime_now";
}

absl::StatusOr<Value> CallFunction(const Call& call) {
  if (!IsFunction(call.name)) return Error("the function '", call.name, "' is not supported");
  if (call.name == "namespace") return MakeNamespace(call);
  if (call.name == "range") return Range(call);
  ASSIGN_OR_RETURN(const List arguments, call.Bind({"text"}));
  ASSIGN_OR_RETURN(const TracedText text, arguments[0].ToText());
  if (call.name == "raise_exception") return Error(text.str());
  // A format that came from an input passes its text on, so the result counts as that input's.
  return Value::String(
      TracedText(absl::FormatTime(text.str(), absl::Now(), absl::LocalTimeZone()),
                 text.spans().empty() ? std::nullopt : std::optional(text.spans().front().source)));
}

}  // namespace winnow::jinja
