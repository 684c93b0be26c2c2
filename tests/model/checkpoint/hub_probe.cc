// Lets tests/reference/test_hub.py call FetchCheckpoint. Prints the folder, or the error.

#include <iostream>
#include <map>
#include <string_view>

#include "model/checkpoint/hub.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

int main(int argc, char** argv) {
  using winnow::Files;
  const std::map<std::string_view, Files> choices = {{"model", Files::kModel},
                                                     {"no-weights", Files::kModelWithoutWeights},
                                                     {"predictor", Files::kPredictor},
                                                     {"optional", Files::kOptionalPredictor}};
  if (argc != 4 || !choices.contains(argv[3])) {
    std::cerr << "usage: hub_probe NAME REVISION model|no-weights|predictor|optional\n";
    return 2;
  }
  spdlog::set_default_logger(spdlog::stderr_logger_st("hub_probe"));
  const auto folder = winnow::FetchCheckpoint(argv[1], argv[2], choices.at(argv[3]));
  if (!folder.ok()) {
    std::cerr << folder.status() << '\n';
    return 1;
  }
  std::cout << folder->string() << '\n';
  return 0;
}
