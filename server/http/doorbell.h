#pragma once

#include "absl/status/status.h"

namespace winnow {

// Lets a connection's thread sleep until another thread has news or its client leaves. Nothing
// polls, so a thousand waiting requests cost no processor time.
class Doorbell {
 public:
  Doorbell();
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;
  ~Doorbell();

  // Never blocks. A ring that nobody waits for ends the next wait.
  void Ring() const;

  // CANCELLED if the other end of `socket` has closed.
  absl::Status Wait(int socket) const;

 private:
  int event_;  // an eventfd, or -1 if there was no file to spare
};

bool HasClientLeft(int socket);

}  // namespace winnow
