#include "server/http/doorbell.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <iterator>

namespace winnow {

Doorbell::Doorbell() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

Doorbell::~Doorbell() {
  if (event_ >= 0) close(event_);
}

void Doorbell::Ring() const { eventfd_write(event_, 1); }

absl::Status Doorbell::Wait(int socket) const {
  if (event_ < 0) return absl::UnavailableError("the server has too many open files");
  pollfd watched[] = {{.fd = socket, .events = POLLRDHUP}, {.fd = event_, .events = POLLIN}};
  while (poll(watched, std::size(watched), /*timeout=*/-1) < 0) {
    if (errno != EINTR) return absl::ErrnoToStatus(errno, "cannot wait for the answer");
  }
  if (watched[0].revents != 0) return absl::CancelledError("the client left");
  eventfd_t rings = 0;
  eventfd_read(event_, &rings);
  return absl::OkStatus();
}

bool HasClientLeft(int socket) {
  pollfd watched = {.fd = socket, .events = POLLRDHUP};
  return poll(&watched, 1, /*timeout=*/0) > 0;
}

}  // namespace winnow
