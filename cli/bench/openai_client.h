#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "cli/client.h"
#include "cli/credentials.h"

namespace winnow {

// Streams completions from any OpenAI-style server. One thread serves all its streams, and sleeps
// between their chunks.
class OpenAiClient {
 public:
  virtual ~OpenAiClient() = default;

  // `url` may end in /v1. Without a `model`, it asks the server for its first.
  static absl::StatusOr<std::unique_ptr<OpenAiClient>> Connect(std::string_view url,
                                                               std::string model,
                                                               const Credentials& credentials);

  virtual const std::string& model() const = 0;

  // As Client::Start, for a greedy request of `token_ids` that ignores the end of a sequence. A
  // share has only `usage.completion_tokens`, the count so far. The last has `usage`, and `cache`
  // if the server reports it. Streams must end before the client does.
  virtual std::unique_ptr<Client::Stream> Start(const v1::GenerateRequest& request,
                                                Listener& listener) = 0;
};

}  // namespace winnow
