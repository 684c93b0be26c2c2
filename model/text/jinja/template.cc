#include "model/text/jinja/template.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "model/status.h"
#include "model/text/jinja/builtins.h"
#include "model/text/jinja/operators.h"
#include "model/text/jinja/work.h"

namespace winnow::jinja {
namespace {

Value LoopVariable(const List& items, int64_t index) {
  const int64_t size = std::ssize(items);
  return Value::FromDict({
      {Value::String("index0"), Value::Integer(index)},
      {Value::String("index"), Value::Integer(index + 1)},
      {Value::String("first"), Value::Bool(index == 0)},
      {Value::String("last"), Value::Bool(index == size - 1)},
      {Value::String("length"), Value::Integer(size)},
      {Value::String("revindex0"), Value::Integer(size - index - 1)},
      {Value::String("revindex"), Value::Integer(size - index)},
      {Value::String("previtem"), index > 0 ? items[index - 1] : Value()},
      {Value::String("nextitem"), index + 1 < size ? items[index + 1] : Value()},
  });
}

Value MakeDict(const List& keys_and_values) {
  Dict members;
  for (size_t i = 0; i < keys_and_values.size(); i += 2) {
    const auto same = std::ranges::find(members, keys_and_values[i], &Dict::value_type::first);
    if (same != members.end()) {
      same->second = keys_and_values[i + 1];
    } else {
      members.emplace_back(keys_and_values[i], keys_and_values[i + 1]);
    }
  }
  return Value::FromDict(std::move(members));
}

// The call that `expression` makes, given its operands' values. Its arguments start at `first`.
Call MakeCall(const Expression& expression, const List& values, size_t first) {
  Call call{.name = expression.name};
  for (size_t i = first; i < values.size(); ++i) {
    if (const std::string& keyword = expression.operands[i].keyword; keyword.empty()) {
      call.positional.push_back(values[i]);
    } else {
      call.named.emplace_back(keyword, values[i]);
    }
  }
  return call;
}

// For the expressions that need all their operands.
absl::StatusOr<Value> Apply(const Expression& expression, List values) {
  switch (expression.kind) {
    using enum Expression::Kind;
    case kDict:
      return MakeDict(values);
    case kMember:
      return Member(values[0], values[1]);
    case kSlice:
      return Slice(values[0], values[1], values[2], values[3]);
    case kNot:
      return Value::Bool(!values[0].IsTruthy());
    case kOperator:
      return ApplyOperator(expression.name, values[0], values[1]);
    case kFunction:
      return CallFunction(MakeCall(expression, values, 0));
    case kMethod:
      return CallMethod(values[0], MakeCall(expression, values, 1));
    case kFilter:
      return CallFilter(values[0], MakeCall(expression, values, 1));
    case kTest:
      return CallTest(values[0], MakeCall(expression, values, 1));
    default:
      return Value::FromList(std::move(values));
  }
}

class Renderer {
 public:
  Renderer(Variables variables, size_t max_steps) : max_steps_(max_steps) {
    scopes_.push_back(std::move(variables));
  }

  absl::StatusOr<TracedText> Render(const Block& block) && {
    if (const absl::Status status = Run(block).status(); !status.ok()) {
      return Error("line ", line_, ": ", status.message());
    }
    return std::move(output_);
  }

 private:
  enum class Flow { kOn, kBreak, kContinue };

  absl::StatusOr<Flow> Run(const Block& block) {
    for (const Statement& statement : block) {
      ASSIGN_OR_RETURN(const Flow flow, Run(statement));
      if (flow != Flow::kOn) return flow;
    }
    return Flow::kOn;
  }

  absl::StatusOr<Flow> Run(const Statement& statement) {
    line_ = statement.line;
    ASSIGN_OR_RETURN(const Value value, Evaluate(statement.value));
    switch (statement.kind) {
      using enum Statement::Kind;
      case kPrint:
        RETURN_IF_ERROR(Print(value));
        break;
      case kSet:
        RETURN_IF_ERROR(Set(statement.names, value));
        break;
      case kIf:
        return Run(value.IsTruthy() ? statement.body : statement.otherwise);
      case kFor:
        return Loop(statement, value);
      case kBreak:
        return Flow::kBreak;
      case kContinue:
        return Flow::kContinue;
    }
    return Flow::kOn;
  }

  absl::Status Print(const Value& value) {
    printed_bytes_ += value.bytes();
    if (printed_bytes_ > kMaxBytes) return Error("the output is over ", kMaxBytes >> 20, " MiB");
    ASSIGN_OR_RETURN(const TracedText text, value.ToText());
    output_.Append(text);
    return absl::OkStatus();
  }

  absl::Status Set(std::span<const std::string> names, const Value& value) {
    if (names.size() == 1) {
      scopes_.back()[names[0]] = value;
      return absl::OkStatus();
    }
    const Value object = Lookup(names[0]);
    if (!object.is(Value::Kind::kNamespace)) return Error("'", names[0], "' is not a namespace");
    if (value.is(Value::Kind::kNamespace)) return Error("a namespace cannot hold a namespace");
    object.attributes()[names[1]] = value;
    return absl::OkStatus();
  }

  absl::StatusOr<Flow> Loop(const Statement& loop, const Value& sequence) {
    ASSIGN_OR_RETURN(const List candidates, sequence.Items());
    scopes_.emplace_back();
    const absl::Cleanup leave_scope = [this] { scopes_.pop_back(); };
    List items;
    for (const Value& item : candidates) {
      RETURN_IF_ERROR(StartIteration(loop.names, item));
      ASSIGN_OR_RETURN(const Value wanted, Evaluate(loop.filter));
      if (wanted.IsTruthy()) items.push_back(item);
    }
    for (int64_t index = 0; index < std::ssize(items); ++index) {
      RETURN_IF_ERROR(StartIteration(loop.names, items[index]));
      const Value& variable = scopes_.back()["loop"] = LoopVariable(items, index);
      RETURN_IF_ERROR(Spend(variable.dict().size()));
      ASSIGN_OR_RETURN(const Flow flow, Run(loop.body));
      if (flow == Flow::kBreak) break;
    }
    scopes_.back().clear();
    return items.empty() ? Run(loop.otherwise) : Flow::kOn;
  }

  // What one iteration sets is gone in the next.
  absl::Status StartIteration(std::span<const std::string> names, const Value& item) {
    scopes_.back().clear();
    ASSIGN_OR_RETURN(const List values, names.size() == 1 ? List(1, item) : item.Items());
    if (values.size() != names.size()) {
      return Error("cannot unpack ", values.size(), " values into ", names.size(), " names");
    }
    for (size_t i = 0; i < names.size(); ++i) scopes_.back()[names[i]] = values[i];
    return absl::OkStatus();
  }

  Value Lookup(const std::string& name) const {
    for (const Variables& scope : std::views::reverse(scopes_)) {
      if (const auto variable = scope.find(name); variable != scope.end()) return variable->second;
    }
    return IsFunction(name) ? Value::Function() : Value();
  }

  absl::StatusOr<Value> Evaluate(const Expression& expression) {
    using enum Expression::Kind;
    RETURN_IF_ERROR(Spend(1));
    const Expression::Kind kind = expression.kind;
    const std::vector<Expression>& operands = expression.operands;
    if (kind == kLiteral) return expression.literal;
    if (kind == kVariable) return Lookup(expression.name);
    if (kind == kAnd || kind == kOr || kind == kConditional) {
      ASSIGN_OR_RETURN(Value first, Evaluate(operands[0]));
      if (kind == kConditional) return Evaluate(operands[first.IsTruthy() ? 1 : 2]);
      if (first.IsTruthy() == (kind == kOr)) return first;
      return Evaluate(operands[1]);
    }
    List values;
    values.reserve(operands.size());
    for (const Expression& operand : operands) {
      ASSIGN_OR_RETURN(values.emplace_back(), Evaluate(operand));
    }
    RETURN_IF_ERROR(Spend(StepsToRead(expression, values)));
    ASSIGN_OR_RETURN(Value result, Apply(expression, std::move(values)));
    if (kind != kMember) RETURN_IF_ERROR(PayFor(result));
    return result;
  }

  absl::Status PayFor(const Value& made) {
    if (made.bytes() > kMaxBytes || made.depth() > kMaxDepth) return TooLarge();
    if (made.is(Value::Kind::kList)) return Spend(made.list().size());
    return Spend(made.is(Value::Kind::kString) ? made.bytes() / kBytesPerStep : 0);
  }

  absl::Status Spend(size_t steps) {
    steps_ += steps;
    return steps_ <= max_steps_ ? absl::OkStatus() : Error("it takes over ", max_steps_, " steps");
  }

  size_t max_steps_;
  std::vector<Variables> scopes_;
  TracedText output_;
  size_t printed_bytes_ = 0;
  size_t steps_ = 0;
  int line_ = 0;
};

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  ASSIGN_OR_RETURN(Block block, ParseSyntax(source));
  return Template(std::move(block));
}

absl::StatusOr<TracedText> Template::Render(Variables variables, size_t max_steps) const {
  return Renderer(std::move(variables), max_steps).Render(block_);
}

}  // namespace winnow::jinja
