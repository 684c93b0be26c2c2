#include "cli/commands.h"
#include "cli/logging.h"

int main(int argc, char** argv) {
  winnow::StartLogging();
  return winnow::RunCommandLine(
      {
          winnow::ServeCommand(),
          winnow::DemoCommand(),
          winnow::GenerateCommand(),
          winnow::BenchCommand(),
          winnow::EvalCommand(),
          winnow::SelftestCommand(),
          winnow::TrainKvZapCommand(),
      },
      argc, argv);
}
