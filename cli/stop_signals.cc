#include "cli/stop_signals.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>

namespace winnow {
namespace {

std::atomic<bool> catching = false;
sem_t caught;  // a handler may post a semaphore, and do little else
std::atomic<time_t> noted_at = 0;

void OnStopSignal(int number) {
  if (!catching.exchange(false)) _exit(128 + number);
  sem_post(&caught);
}

void NoteStopSignal(int number) {
  const time_t now = time(nullptr);
  time_t first = 0;
  if (!noted_at.compare_exchange_strong(first, now) && now > first + 1) _exit(128 + number);
}

void HandleStopSignals(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

void ExitOnStopSignal() { HandleStopSignals(OnStopSignal); }

void CatchOneStopSignal() {
  sem_init(&caught, /*pshared=*/0, /*value=*/0);
  catching = true;
}

void AwaitStopSignal() {
  while (sem_wait(&caught) != 0) {
    // Interrupted by a handler.
  }
}

void NoteStopSignals() { HandleStopSignals(NoteStopSignal); }

bool StopSignalNoted() { return noted_at != 0; }

}  // namespace winnow
