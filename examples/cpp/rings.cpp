// Trains a small network to tell a disc from the ring around it, with reports and checkpoints.
//
//     cmake -S examples/cpp -B build/rings -Doarlock_DIR="$(oarlock --cmake-dir)"
//     cmake --build build/rings
//     oarlock run --no-python build/rings/rings
//
// Given an epoch's number, it kills itself in that epoch, once. It then ends with the same weights.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <iomanip>
#include <iostream>
#include <oarlock/worker.hpp>
#include <random>

namespace {

constexpr int epochs = 30;
constexpr int points_per_epoch = 2000;
constexpr size_t width = 16;
constexpr float learning_rate = 0.05F;

struct Point {
  float x;
  float y;
  bool inside;
};

// The seed alone decides the points, so a checkpoint need hold no generator.
std::vector<Point> draw_points(int seed) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<float> coordinate(-1, 1);
  std::vector<Point> points(points_per_epoch);
  for (auto& [x, y, inside] : points) {
    x = coordinate(generator);
    y = coordinate(generator);
    inside = std::hypot(x, y) < 0.8F;
  }
  return points;
}

/// One hidden layer of tanh units, and a logistic output.
class Network {
 public:
  Network() {
    std::mt19937 generator(0);
    std::normal_distribution<float> normal;
    std::ranges::generate(hidden_, [&] { return normal(generator); });
  }

  float probability(const Point& point) const {
    float logit = output_[width];
    for (size_t unit = 0; unit < width; ++unit) logit += output_[unit] * activation(unit, point);
    return 1 / (1 + std::exp(-logit));
  }

  /// Takes one step of gradient descent, and returns the loss before it.
  float learn(const Point& point) {
    const float predicted = probability(point);
    const float step = learning_rate * (predicted - (point.inside ? 1.0F : 0.0F));
    for (size_t unit = 0; unit < width; ++unit) {
      const float active = activation(unit, point);
      const float unit_step = step * output_[unit] * (1 - (active * active));
      hidden_[3 * unit] -= unit_step * point.x;
      hidden_[(3 * unit) + 1] -= unit_step * point.y;
      hidden_[(3 * unit) + 2] -= unit_step;
      output_[unit] -= step * active;
    }
    output_[width] -= step;
    return -std::log(point.inside ? predicted : 1 - predicted);
  }

  void save(int epoch) const {
    oarlock::save_checkpoint({oarlock::buffer("epoch", epoch), oarlock::buffer("hidden", hidden_),
                              oarlock::buffer("output", output_)});
  }

  /// Returns the last epoch that was finished: 0 on a fresh start.
  int load() {
    const auto checkpoint = oarlock::load_checkpoint();
    if (!checkpoint) return 0;
    const auto hidden = checkpoint->at("hidden").as<float>();
    const auto output = checkpoint->at("output").as<float>();
    hidden_.assign(hidden.begin(), hidden.end());
    output_.assign(output.begin(), output.end());
    return checkpoint->at("epoch").as<int>()[0];
  }

 private:
  float activation(size_t unit, const Point& point) const {
    return std::tanh((hidden_[3 * unit] * point.x) + (hidden_[(3 * unit) + 1] * point.y) +
                     hidden_[(3 * unit) + 2]);
  }

  std::vector<float> hidden_ = std::vector<float>(3 * width);
  std::vector<float> output_ = std::vector<float>(width + 1);
};

double accuracy(const Network& network, const std::vector<Point>& points) {
  const auto correct = std::ranges::count_if(points, [&](const Point& point) {
    return (network.probability(point) > 0.5F) == point.inside;
  });
  return static_cast<double>(correct) / static_cast<double>(points.size());
}

void train(int fatal_epoch) {
  const auto held_out = draw_points(0);
  Network network;
  const int finished = network.load();
  if (finished > 0) std::cout << "going on after epoch " << finished << '\n';

  for (int epoch = finished + 1; epoch <= epochs; ++epoch) {
    double loss = 0;
    for (const auto& point : draw_points(epoch)) loss += network.learn(point);
    if (epoch == fatal_epoch && finished == 0) std::raise(SIGKILL);
    oarlock::report({{"loss", loss / points_per_epoch}, {"accuracy", accuracy(network, held_out)}});
    network.save(epoch);
  }
  std::cout << "held-out accuracy: " << std::setprecision(3) << 100 * accuracy(network, held_out)
            << "%\n";
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(argc > 1 ? std::stoi(argv[1]) : 0);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
