#include "kernels/cpu/thread_pool.h"

#include <chrono>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace winnow {
namespace {

TEST(ThreadPool, RunsEachTaskOnceWhetherItsThreadsSpinOrSleep) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int loop = 0; loop < 2000; ++loop) {
      if (loop % 500 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      std::vector<int> runs(loop % 41);
      pool.Run(runs.size(), [&](int task) { ++runs[task]; });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  }
}

}  // namespace
}  // namespace winnow
