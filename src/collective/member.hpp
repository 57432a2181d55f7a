#pragma once

#include "collective/board.hpp"

namespace oarlock::collective {

/// A call on its way. It can be put down at any wait, and taken up by another thread.
struct Progress {
  Call call;
  size_t steps_taken = 0;
  bool finished = false;
  /// When the present wait times out; nothing if it has not had to sleep.
  std::optional<std::chrono::steady_clock::time_point> deadline;
};

/// One rank's place in a group. It makes one call at a time, on one thread at a time.
class Member {
 public:
  /// `world_ranks` are what errors call the members.
  Member(Board board, int rank, std::vector<int> world_ranks);

  int size() const { return board_.shape().size; }

  /// Goes on until the call is over, and then returns true. Returns false if a peer is late, after
  /// one sleep of at most `patience`, which a signal cuts short.
  ///
  /// Throws CollectiveError. A mismatch leaves the group usable, and any other error ends it.
  bool advance(Progress& progress, std::chrono::milliseconds patience);
  /// Checks the call and sees it through.
  void run(Call call);
  /// Fails the peers' calls and this rank's own. Any thread may call it.
  void leave();

 private:
  bool await_round(Progress& progress, std::chrono::milliseconds patience);
  bool spin() const;
  void compare_signatures(const Signature& own) const;
  std::string absentees() const;
  [[noreturn]] void give_up(const std::string& reason);

  Board board_;
  int rank_;
  std::vector<int> world_ranks_;
  std::vector<const std::byte*> sources_;
  /// The last that this rank posted. It may wrap around.
  uint32_t round_ = 0;
  std::atomic<bool> left_ = false;
  std::string failure_ = "oarlock collective: this rank has left the group";
};

}  // namespace oarlock::collective
