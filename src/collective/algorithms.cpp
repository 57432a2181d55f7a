#include "collective/algorithms.hpp"

#include <algorithm>
#include <cstring>

#include "collective/reduce.hpp"

namespace oarlock::collective {
namespace {

/// A stretch of the caller's memory.
struct Stretch {
  size_t offset;
  size_t bytes;
};

/// The `number`th stretch of `width` bytes; empty past the end.
Stretch stretch(const Step& step, size_t number, size_t width) {
  const size_t total = step.call.signature.bytes;
  const size_t offset = std::min(total, number * width);
  return {offset, std::min(width, total - offset)};
}

void copy_bytes(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes != 0) std::memcpy(to, from, bytes);
}

int ranks(const Step& step) { return step.board.shape().size; }
size_t whole_slot(const Step& step) { return step.board.shape().slot_bytes(); }
size_t share_of_slot(const Step& step) {
  return whole_slot(step) / ranks(step) / Board::alignment * Board::alignment;
}
std::byte* outgoing(const Step& step) { return step.board.slot(step.rank, step.round); }
std::byte* incoming(const Step& step, int rank) { return step.board.slot(rank, step.round - 1); }

/// `own` stands in for this rank's slot, unless it is null.
void reduce_incoming(const Step& step, std::byte* result, size_t offset, size_t bytes,
                     const std::byte* own = nullptr) {
  for (int rank = 0; rank < ranks(step); ++rank) step.sources[rank] = incoming(step, rank) + offset;
  if (own != nullptr) step.sources[step.rank] = own;
  reduce(result, step.sources, bytes, step.call.signature.dtype, step.call.signature.reduction);
}

/// Moves the data a stretch each round.
template <class Send, class Receive>
bool stream(const Step& step, size_t width, Send send, Receive receive) {
  if (step.index > 0) receive(stretch(step, step.index - 1, width));
  const Stretch next = stretch(step, step.index, width);
  send(next);
  return step.index == 0 || next.bytes != 0;
}

void send_data(const Step& step, Stretch next) {
  copy_bytes(outgoing(step), step.call.data + next.offset, next.bytes);
}

/// One round, in which every rank reduces everything.
bool all_reduce_small(const Step& step) {
  return stream(
      step, whole_slot(step), [&](Stretch next) { send_data(step, next); },
      [&](Stretch last) { reduce_incoming(step, step.call.data + last.offset, 0, last.bytes); });
}

/// Leaves the result in `own`, and in the place of each peer's contribution.
void reduce_for_all(const Step& step, std::byte* own, size_t offset, size_t bytes) {
  // A fold may overwrite only its first two sources.
  std::byte* const result = step.rank < 2 ? own : incoming(step, 0) + offset;
  reduce_incoming(step, result, offset, bytes, own);
  for (int rank = 0; rank < ranks(step); ++rank) {
    std::byte* const place = rank == step.rank ? own : incoming(step, rank) + offset;
    if (place != result) copy_bytes(place, result, bytes);
  }
}

/// The data is cut into chunks, and each chunk into a piece for each rank to reduce, so a rank's
/// work does not grow with their number. The result overwrites the contributions, and their owner
/// swaps it for the next ones. A line then changes cores half as often as with a place for each.
bool all_reduce_large(const Step& step) {
  const size_t size = ranks(step);
  const size_t total = step.call.signature.bytes;
  const size_t even_share = ((total / size / Board::alignment) + 1) * Board::alignment;
  const size_t width = std::min(share_of_slot(step), even_share);
  const size_t chunks = (total + (size * width) - 1) / (size * width);
  const auto piece = [&](size_t chunk, int rank) {
    return stretch(step, (chunk * size) + rank, width);
  };
  std::byte* const data = step.call.data;

  // A block at a time, so that the second touch of a line finds it in the nearest cache.
  constexpr size_t block = 8192;
  for (size_t at = 0; at < width; at += block) {
    const auto within = [&](Stretch whole) {
      const size_t skipped = std::min(at, whole.bytes);
      return Stretch{whole.offset + skipped, std::min(block, whole.bytes - skipped)};
    };
    for (int peer = 0; peer < ranks(step); ++peer) {
      if (peer == step.rank) continue;
      std::byte* const place = outgoing(step) + (peer * width) + at;
      if (step.index >= 2) {
        const Stretch done = within(piece(step.index - 2, peer));
        copy_bytes(data + done.offset, place, done.bytes);
      }
      const Stretch next = within(piece(step.index, peer));
      copy_bytes(place, data + next.offset, next.bytes);
    }
    if (step.index == 0) continue;
    const Stretch own = within(piece(step.index - 1, step.rank));
    reduce_for_all(step, data + own.offset, (step.rank * width) + at, own.bytes);
  }
  return step.index <= chunks;
}

bool all_reduce(const Step& step) {
  // Reading every rank's data costs less than a second round up to here.
  const size_t most_to_read = step.board.shape().crowded ? 128 << 10 : 8 << 10;
  const bool small = step.call.signature.bytes * ranks(step) <= most_to_read;
  return small ? all_reduce_small(step) : all_reduce_large(step);
}

bool broadcast(const Step& step) {
  const int root = step.call.signature.root;
  return stream(
      step, whole_slot(step),
      [&](Stretch next) {
        if (step.rank == root) send_data(step, next);
      },
      [&](Stretch last) {
        if (step.rank != root) {
          copy_bytes(step.call.data + last.offset, incoming(step, root), last.bytes);
        }
      });
}

bool all_gather(const Step& step) {
  return stream(
      step, whole_slot(step), [&](Stretch next) { send_data(step, next); },
      [&](Stretch last) {
        for (int rank = 0; rank < ranks(step); ++rank) {
          copy_bytes(step.call.parts[rank] + last.offset, incoming(step, rank), last.bytes);
        }
      });
}

bool reduce_scatter(const Step& step) {
  const size_t width = share_of_slot(step);
  return stream(
      step, width,
      [&](Stretch next) {
        for (int rank = 0; rank < ranks(step); ++rank) {
          copy_bytes(outgoing(step) + (rank * width), step.call.parts[rank] + next.offset,
                     next.bytes);
        }
      },
      [&](Stretch last) {
        reduce_incoming(step, step.call.data + last.offset, step.rank * width, last.bytes);
      });
}

}  // namespace

bool take(const Step& step) {
  switch (step.call.signature.operation) {
    case Operation::all_reduce:
      return all_reduce(step);
    case Operation::broadcast:
      return broadcast(step);
    case Operation::all_gather:
      return all_gather(step);
    case Operation::reduce_scatter:
      return reduce_scatter(step);
    case Operation::barrier:
      break;
  }
  return step.index == 0;
}

}  // namespace oarlock::collective
