// Times a report and a save through the C++ API, beside a flushed line of text and a memcpy.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iostream>
#include <oarlock/worker.hpp>
#include <thread>

namespace {

constexpr int burst = 1000;

/// The median of several runs, in milliseconds. `settle` runs after each, and is not timed.
double median_time(int runs, const std::function<void()>& work,
                   const std::function<void()>& settle) {
  std::vector<double> times;
  for (int run = 0; run < runs; ++run) {
    const auto started = std::chrono::steady_clock::now();
    work();
    const auto elapsed = std::chrono::steady_clock::now() - started;
    times.push_back(std::chrono::duration<double, std::milli>(elapsed).count());
    settle();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double nanoseconds_a_call(const std::function<void(double)>& record) {
  const auto work = [&] {
    for (int step = 0; step < burst; ++step) record(step / 7.0);
  };
  const auto rest = [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  return median_time(25, work, rest) * 1e6 / burst;
}

}  // namespace

int main() {
  std::ofstream file("metrics.txt");
  const double log =
      nanoseconds_a_call([&](double loss) { file << loss << ' ' << 0.93 << '\n'
                                                 << std::flush; });
  const double report = nanoseconds_a_call(
      [](double loss) { oarlock::report({{"loss", loss}, {"accuracy", 0.93}}); });

  const std::vector<char> weights(size_t{256} << 20, 1);
  std::vector<char> copy(weights.size());
  const double copying =
      median_time(3, [&] { std::memcpy(copy.data(), weights.data(), weights.size()); }, [] {});
  const double saving = median_time(
      3, [&] { oarlock::save_checkpoint({oarlock::buffer("weights", copy)}); },
      oarlock::wait_for_checkpoint);

  std::cout << R"(figures {"log":)" << log << R"(,"report":)" << report << R"(,"memcpy":)"
            << copying << R"(,"save":)" << saving << "}\n";
}
