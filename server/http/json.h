#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "nlohmann/json.hpp"
#include "server/http/message.h"

namespace winnow {

// Keys keep their order, which a chat template shows to the model.
using Json = nlohmann::ordered_json;

// Reads a JSON object, within limits on its depth and its number of values.
absl::StatusOr<Json> ParseBody(std::string_view body);

// Bytes that are not UTF-8 become U+FFFD.
std::string Dump(const Json& value);

// Protobuf's mapping, but with the .proto's names, with zeros, and with 64-bit integers as numbers.
Json ToJson(const google::protobuf::Message& message);

HttpResponse JsonResponse(const Json& value);

}  // namespace winnow
