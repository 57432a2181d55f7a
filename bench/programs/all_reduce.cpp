// Times all-reduce through the C++ API, for each size in bytes that is given.
#include <algorithm>
#include <iostream>
#include <oarlock/worker.hpp>

namespace {

/// The median of several bursts.
double microseconds_a_call(size_t bytes) {
  std::vector<float> values(bytes / sizeof(float));
  const size_t burst = std::clamp<size_t>((size_t{1} << 24) / bytes, 1, 200);
  std::vector<double> times;
  for (int run = 0; run < 15; ++run) {
    const auto started = std::chrono::steady_clock::now();
    for (size_t call = 0; call < burst; ++call) oarlock::all_reduce(values);
    const std::chrono::duration<double, std::micro> all =
        std::chrono::steady_clock::now() - started;
    times.push_back(all.count() / static_cast<double>(burst));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  std::string figures;
  for (const std::string size : std::span(argv + 1, argc - 1)) {
    figures += (figures.empty() ? "\"" : ",\"") + size + "\":";
    figures += std::to_string(microseconds_a_call(std::stoul(size)));
  }
  if (oarlock::world_rank() == 0) std::cout << "figures {" << figures << "}\n";
}
