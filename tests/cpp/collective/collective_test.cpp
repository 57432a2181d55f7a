// The ranks are threads on one piece of memory, so that ThreadSanitizer sees all of them.
#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "collective/member.hpp"

namespace oarlock::collective {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Numbers = std::vector<int64_t>;

void on_each_rank(Board::Shape shape, const std::function<void(Member&, int)>& body) {
  struct alignas(Board::alignment) Line {
    std::array<std::byte, Board::alignment> bytes;
  };
  std::vector<Line> memory(shape.total_bytes() / sizeof(Line));
  std::vector<int> ranks(shape.size);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<std::jthread> threads;
  threads.reserve(shape.size);
  for (const int rank : ranks) {
    threads.emplace_back([&, rank] {
      Member member(Board(reinterpret_cast<std::byte*>(memory.data()), shape), rank, ranks);
      body(member, rank);
    });
  }
}

Numbers multiples(size_t count, int64_t factor) {
  Numbers numbers(count);
  for (size_t i = 0; i < count; ++i) numbers[i] = factor * static_cast<int64_t>(i + 1);
  return numbers;
}

Call call_on(Operation operation, Numbers& data, std::span<Numbers> parts = {}, int root = 0) {
  Call call{{operation, DType::i64, Reduction::sum, root, data.size() * sizeof(int64_t)},
            reinterpret_cast<std::byte*>(data.data())};
  for (auto& part : parts) call.parts.push_back(reinterpret_cast<std::byte*>(part.data()));
  return call;
}

void try_every_operation(Member& member, int rank, size_t count) {
  const int size = member.size();
  Numbers data = multiples(count, rank + 1);
  std::vector<Numbers> parts(size, Numbers(count));
  member.run(call_on(Operation::all_gather, data, parts));
  for (int peer = 0; peer < size; ++peer) EXPECT_TRUE(parts[peer] == multiples(count, peer + 1));

  member.run(call_on(Operation::all_reduce, data));
  EXPECT_TRUE(data == multiples(count, size * (size + 1) / 2));

  member.run(call_on(Operation::reduce_scatter, data, parts));
  EXPECT_TRUE(data == multiples(count, int64_t{size} * (rank + 1)));

  member.run({});
  member.run(call_on(Operation::broadcast, data, {}, size - 1));
  EXPECT_TRUE(data == multiples(count, int64_t{size} * size));
}

TEST(Collective, EveryOperationIsRightAroundASlotsSize) {
  for (const Board::Shape shape :
       {Board::Shape{1, false}, {2, false}, {3, false}, {5, false}, {2, true}, {3, true}}) {
    const size_t slot = shape.slot_bytes() / sizeof(int64_t);
    on_each_rank(shape, [&](Member& member, int rank) {
      for (const size_t count : std::vector<size_t>{0, 1, 4099, slot, (2 * slot) + 1}) {
        try_every_operation(member, rank, count);
      }
    });
  }
}

TEST(Collective, NoWakingIsLostInManyShortCalls) {
  on_each_rank({4, true}, [](Member& member, int rank) {
    for (int64_t step = 0; step < 5000; ++step) {
      Numbers data{step + rank};
      member.run(call_on(Operation::all_reduce, data));
      ASSERT_EQ(data[0], (4 * step) + 6);
    }
  });
}

TEST(Collective, AMismatchReachesEveryRankAndChangesNothing) {
  on_each_rank({3, true}, [](Member& member, int rank) {
    Numbers data(rank == 2 ? 500'000 : 2, 1);
    EXPECT_THAT(
        [&] { member.run(call_on(Operation::all_reduce, data)); },
        ThrowsMessage<CollectiveError>(HasSubstr("rank 2 called all_reduce (sum) of 4000")));
    EXPECT_EQ(data[0], 1);
    try_every_operation(member, rank, 3);
  });
}

TEST(Collective, ARankThatLeavesFailsOnlyTheCallsThatItMissed) {
  on_each_rank({2, true}, [](Member& member, int rank) {
    member.run({});
    if (rank == 1) return member.leave();
    EXPECT_THAT([&] { member.run({}); }, ThrowsMessage<CollectiveError>(HasSubstr("lost rank 1")));
  });
}

TEST(Collective, ATimeoutNamesTheAbsentAndEndsTheGroup) {
  on_each_rank({3, false}, [](Member& member, int rank) {
    if (rank != 1) return;
    const auto times_out = ThrowsMessage<CollectiveError>(HasSubstr("for rank 0, rank 2"));
    EXPECT_THAT([&] { member.run({.timeout = 5ms}); }, times_out);
    EXPECT_THAT([&] { member.run({}); }, times_out);
  });
}

TEST(Collective, ImpossibleCallsAreRefused) {
  on_each_rank({1, false}, [](Member& member, int) {
    for (const Signature signature :
         {Signature{Operation::all_reduce, DType::f32, Reduction::bit_or},
          {Operation::all_reduce, DType::i32, Reduction::average},
          {.operation = Operation::broadcast, .root = 1},
          {Operation::all_gather}}) {
      EXPECT_THROW(member.run({signature}), std::invalid_argument);
    }
  });
}

}  // namespace
}  // namespace oarlock::collective
