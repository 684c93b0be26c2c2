#include "model/text/jinja/work.h"

#include <algorithm>
#include <span>
#include <string_view>

namespace winnow::jinja {
namespace {

using Kind = Value::Kind;

size_t TextBytes(const Value& value) { return value.is(Kind::kString) ? value.bytes() : 0; }

size_t ItemCount(const Value& value) {
  if (value.is(Kind::kList)) return value.list().size();
  return value.is(Kind::kDict) ? value.dict().size() : TextBytes(value);
}

// What the dicts within add when each of the parts of `left` is compared with each of `right`'s.
size_t LookupBytes(const Value& left, size_t left_parts, const Value& right, size_t right_parts) {
  return std::min(left.lookup_bytes() * right_parts, right.lookup_bytes() * left_parts);
}

// A dict is searched key by key.
size_t BytesToFind(const Value& item, const Value& container) {
  const size_t count = ItemCount(container);
  return (container.is(Kind::kDict) ? count * item.bytes() : container.bytes()) +
         LookupBytes(item, 1, container, count);
}

size_t BytesToCompare(std::string_view name, const Value& left, const Value& right) {
  if (name == "in") return BytesToFind(left, right);
  return std::min(left.bytes(), right.bytes()) + LookupBytes(left, 1, right, 1);
}

// Any argument may be compared with each item, or searched for it.
size_t BytesForEachItem(const Value& subject, std::span<const Value> arguments) {
  const size_t count = ItemCount(subject);
  size_t bytes = subject.bytes() + count * kBytesPerStep;
  for (const Value& argument : arguments) {
    bytes += count * argument.bytes() + LookupBytes(subject, count, argument, ItemCount(argument));
  }
  return bytes;
}

// Each dot in the path that selectattr or rejectattr takes is one more member to get.
size_t BytesToFollow(const Value& path) {
  return path.is(Kind::kString) ? std::ranges::count(path.str(), '.') * kBytesPerStep : 0;
}

// For a method or a filter.
size_t BytesToCall(std::string_view name, const Value& subject, std::span<const Value> arguments) {
  if (name == "default" || name == "d") return 0;
  const bool takes_an_end = name == "first" || name == "last";
  if (name == "join" || name.starts_with("select") || name.starts_with("reject") ||
      (takes_an_end && !subject.is(Kind::kList))) {
    const bool has_path = name.ends_with("attr") && !arguments.empty();
    return BytesForEachItem(subject, arguments) +
           (has_path ? ItemCount(subject) * BytesToFollow(arguments.front()) : 0);
  }
  size_t bytes = 0;
  for (const Value& argument : arguments) {
    bytes += name == "get" ? BytesToFind(argument, subject) : argument.bytes();
  }
  const bool strips = name == "trim" || name.ends_with("strip");
  return strips ? TextBytes(subject) * (1 + bytes) : TextBytes(subject) + bytes;
}

size_t BytesToRead(const Expression& expression, std::span<const Value> values) {
  switch (expression.kind) {
    using enum Expression::Kind;
    case kDict: {
      size_t bytes = 0;
      for (size_t key = 0; key < values.size(); key += 2) {
        bytes += key / 2 * (values[key].bytes() + values[key].lookup_bytes());
      }
      return bytes;
    }
    case kMember:
      return values[0].is(Kind::kDict) ? BytesToFind(values[1], values[0]) : TextBytes(values[0]);
    case kSlice:
      return TextBytes(values[0]);
    case kOperator:
    case kTest:
      return values.size() < 2 ? 0 : BytesToCompare(expression.name, values[0], values.back());
    case kMethod:
    case kFilter:
      return BytesToCall(expression.name, values[0], values.subspan(1));
    default:
      return 0;
  }
}

}  // namespace

size_t StepsToRead(const Expression& expression, const List& values) {
  return BytesToRead(expression, values) / kBytesPerStep;
}

}  // namespace winnow::jinja
