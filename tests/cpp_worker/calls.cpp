// Makes the calls of <oarlock/worker.hpp> that the example does not, and prints what they give.
#include <array>
#include <fstream>
#include <iostream>
#include <oarlock/worker.hpp>

namespace {

void print_error(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::exception& error) {
    std::cout << error.what() << '\n';
  }
}

void print(const oarlock::Tensor& tensor) {
  std::cout << tensor.name;
  for (const int number : tensor.as<int>()) std::cout << ' ' << number;
  std::cout << '\n';
}

void save_shards() {
  const int rank = oarlock::world_rank();
  const std::array numbers{rank, 1, 2, 3, 4, 5};
  const auto fill = [](std::span<std::byte> bytes) { bytes[0] = std::byte{7}; };
  oarlock::save_checkpoint_shard(
      {{"transposed", oarlock::DType::i32, {3, 2}, numbers.data(), {1, 3}},
       {.name = "device", .shape = {1}, .copy_to = fill}});
  const auto shard = oarlock::load_checkpoint_shard().value_or(oarlock::Checkpoint());
  print(shard.at("transposed"));
  print_error([&] { shard.at("transposed").as<float>(); });
  print_error([&] { shard.at("absent"); });
  print_error([&] {
    oarlock::save_checkpoint_shard({oarlock::buffer("twice", 1), oarlock::buffer("twice", 2)});
  });
}

void save_folder() {
  oarlock::save_checkpoint_dir([](const std::filesystem::path& folder) {
    std::ofstream(folder / std::to_string(oarlock::world_rank())) << "written\n";
  });
  const auto peer = std::to_string(1 - oarlock::world_rank());
  std::cout << std::ifstream(oarlock::load_checkpoint_dir().value_or("") / peer).rdbuf();
}

void reduce() {
  const int rank = oarlock::world_rank();
  std::vector<double> values(100'000, rank);
  oarlock::all_reduce(values, oarlock::Reduction::average);
  std::cout << values.front() << ' ' << values.back() << '\n';
  print_error([&] { oarlock::all_reduce(values, oarlock::Reduction::bit_or); });
  if (rank == 1) print_error([&] { oarlock::all_reduce(std::span(values).first(1)); });
}

}  // namespace

int main(int argc, char** argv) {
  print_error([&] {
    if (!oarlock::in_job() && argc > 1) print(oarlock::read_checkpoint(argv[1]).at("model.bias"));
    const std::string role = oarlock::role();
    std::cout << role << ' ' << oarlock::role_index() << ' ' << oarlock::local_rank() << ' '
              << oarlock::world_size() << ' ' << oarlock::should_stop() << '\n';
    oarlock::report({{"text", "a"},
                     {"list", oarlock::Value::List{1, 2.5, true}},
                     {"dict", oarlock::Value::Dict{{"none", {}}}}});
    save_shards();
    save_folder();
    reduce();
  });
}
