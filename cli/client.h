#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/credentials.h"
#include "scheduler/listener.h"
#include "server/address.h"
#include "winnow/v1/inference.pb.h"

namespace winnow {

// A connection to a server, without gRPC's headers. Any thread may call any method.
class Client {
 public:
  // An open stream. Destroying it cancels the request, and waits for its listener's last call.
  class Stream {
   public:
    virtual ~Stream() = default;
  };

  // Without a key in `credentials`, it sends WINNOW_API_KEY.
  explicit Client(const Address& address, const Credentials& credentials = {});
  ~Client();

  // Call this first: if no server answers, its error says how to start one.
  absl::StatusOr<v1::GetServerInfoResponse> Info() const;

  // Reads the request's prompt fields alone.
  absl::StatusOr<std::vector<uint32_t>> Tokenize(const v1::GenerateRequest& request) const;

  // Calls `listener` as the engine would, from gRPC's threads. It must outlive the stream.
  std::unique_ptr<Stream> Start(const v1::GenerateRequest& request, Listener& listener) const;

  // Waits for the whole answer, showing each share to `on_share` as it comes.
  absl::StatusOr<v1::GenerateResponse> Generate(
      const v1::GenerateRequest& request,
      const std::function<void(const v1::GenerateResponse&)>& on_share = nullptr) const;

 private:
  struct Connection;
  class Reader;

  std::unique_ptr<Connection> connection_;
};

}  // namespace winnow
