#include <openssl/crypto.h>

#include "cli/commands.h"
#include "cli/logging.h"

int main(int argc, char** argv) {
  // gRPC's threads and those of HTTP connections may still be in OpenSSL when the process exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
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
