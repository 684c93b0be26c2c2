#pragma once

namespace winnow {

// From now on SIGINT and SIGTERM end the process at once, with 128 plus their number. Left alone,
// they would be ignored by a container's first process.
void ExitOnStopSignal();

// The next such signal, and only that one, releases AwaitStopSignal instead.
void CatchOneStopSignal();

void AwaitStopSignal();

// From now on these signals are only noted, unless one comes seconds after the first. So `timeout`,
// which sends its signal twice, counts as one.
void NoteStopSignals();

bool StopSignalNoted();

}  // namespace winnow
