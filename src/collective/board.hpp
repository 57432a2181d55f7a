#pragma once

#include <atomic>
#include <optional>

#include "collective/call.hpp"

namespace oarlock::collective {

/// A view of a group's shared memory, which starts as zeroes.
///
/// The ranks go through numbered rounds. In each, a rank fills its own slot and posts it; once all
/// have posted, it may use all their slots until it posts again. Rounds take turns with two slots,
/// so a rank that has seen a round complete knows that nobody still uses the slot it fills next.
class Board {
 public:
  /// Two lines, since CPUs fetch lines in pairs.
  static constexpr size_t alignment = 128;

  struct Shape {
    int size = 0;
    /// Whether ranks outnumber cores, so that one that spins keeps a peer from running.
    bool crowded = false;

    size_t slot_bytes() const;
    size_t total_bytes() const;
  };

  Board(std::byte* memory, Shape shape);

  const Shape& shape() const { return shape_; }
  std::byte* slot(int rank, uint32_t round) const;
  Signature& signature(int rank, uint32_t round) const { return notice(rank, round).signature; }

  /// Publishes the slot and the signature. Rounds count from 1.
  void post(int rank, uint32_t round) const;
  bool has_posted(int rank, uint32_t round) const;
  bool is_complete(uint32_t round) const;
  uint32_t last_posted(int rank) const;

  /// Whether a rank that has yet to post was last seen on this thread's core, and so cannot run
  /// while this thread spins.
  bool awaits_this_core(uint32_t round) const;

  /// The rank will post no more. What it has posted stays valid.
  void mark_gone(int rank) const;
  /// A rank that has gone without posting.
  std::optional<int> deserter(uint32_t round) const;

  /// Returns once the round is complete or has a deserter, on a signal, or after `longest`.
  void sleep(uint32_t round, std::chrono::nanoseconds longest) const;

 private:
  struct alignas(alignment) Header {
    /// The futex. It changes whenever sleepers should look again.
    std::atomic<uint32_t> bell;
    std::atomic<uint32_t> sleepers;
  };
  struct alignas(alignment) Notice {
    std::atomic<uint32_t> round;
    std::atomic<int> core;
    std::atomic<bool> gone;
    Signature signature;
  };

  Notice& notice(int rank, uint32_t round) const { return notices_[(2 * rank) + (round % 2)]; }
  void ring() const;

  Shape shape_;
  Header* header_;
  Notice* notices_;
  std::byte* slots_;
};

}  // namespace oarlock::collective
