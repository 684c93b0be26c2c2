#pragma once

#include "absl/status/status.h"
#include "server/http/field.h"
#include "winnow/v1/inference.pb.h"

namespace winnow {

// Reads what goes to the chat template: `messages`, `tools`, `tool_choice` and its arguments.
absl::Status ReadChat(const Field& body, v1::GenerateRequest& request);

}  // namespace winnow
