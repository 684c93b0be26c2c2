#include "cli/stop_signals.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

namespace winnow {
namespace {

std::atomic<bool> catching = false;
sem_t caught;  // a handler may post a semaphore, and do little else

void OnStopSignal(int number) {
  if (!catching.exchange(false)) _exit(128 + number);
  sem_post(&caught);
}

}  // namespace

void ExitOnStopSignal() {
  struct sigaction action = {};
  action.sa_handler = OnStopSignal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

void CatchOneStopSignal() {
  sem_init(&caught, /*pshared=*/0, /*value=*/0);
  catching = true;
}

void AwaitStopSignal() {
  while (sem_wait(&caught) != 0) {
    // Interrupted by a handler.
  }
}

}  // namespace winnow
