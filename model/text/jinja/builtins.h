#pragma once

#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "model/text/jinja/value.h"

namespace winnow::jinja {

// A call by name. The subject of a method, a filter or a test is not among the arguments.
struct Call {
  std::string_view name;
  List positional;
  std::vector<std::pair<std::string_view, Value>> named;

  // One value for each parameter, undefined if it was not given. Other arguments are refused.
  absl::StatusOr<List> Bind(std::initializer_list<std::string_view> parameters) const;
  absl::Status BadArgument(const Value& argument) const;
};

// Each refuses a name that it does not know.
absl::StatusOr<Value> CallMethod(const Value& subject, const Call& call);
absl::StatusOr<Value> CallFilter(const Value& subject, const Call& call);
absl::StatusOr<Value> CallTest(const Value& subject, const Call& call);
absl::StatusOr<Value> CallFunction(const Call& call);
bool IsFunction(std::string_view name);

// The `tojson` of transformers, which is Python's json.dumps() without ASCII escapes.
absl::StatusOr<Value> ToJson(const Value& subject, const Call& call);

}  // namespace winnow::jinja
