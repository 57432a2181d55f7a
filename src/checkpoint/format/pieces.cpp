#include "checkpoint/format/pieces.hpp"

#include <fmt/ranges.h>

#include <bit>

#include "checkpoint/format/dtype.hpp"
#include "checkpoint/format/manifest.hpp"
#include "wire/json.hpp"

namespace oarlock::checkpoint {
namespace {

constexpr size_t most_split_axes = 12;

/// Tiles by their offsets and shapes, each with its checksum.
using Tiles = std::map<std::pair<std::vector<int64_t>, std::vector<int64_t>>,
                       std::pair<std::string, std::vector<ShardedTensor::Source>>>;

bool lies_inside(const Piece& piece) {
  if (piece.at.size() != piece.whole.size() || piece.shape.size() != piece.whole.size()) {
    return false;
  }
  for (size_t axis = 0; axis < piece.whole.size(); ++axis) {
    if (piece.at[axis] < 0 || piece.shape[axis] < 0 ||
        piece.shape[axis] > piece.whole[axis] - piece.at[axis]) {
      return false;
    }
  }
  return true;
}

void add_piece(ShardedTensor& tensor, Tiles& tiles, const Piece& piece, int rank) {
  if (tensor.dtype != parse_dtype(piece.dtype) || tensor.shape != piece.whole) {
    throw Damage(fmt::format(
        "'{}' is {} {} on rank {}, but {} {} on an earlier rank; tensors that differ need "
        "different keys",
        piece.of, piece.dtype, piece.whole, rank, dtype_name(tensor.dtype), tensor.shape));
  }
  if (!piece.name) return;
  if (!lies_inside(piece)) {
    throw Damage(fmt::format("rank {}'s piece of '{}' lies outside the tensor", rank, piece.of));
  }
  auto& [xxh3, copies] = tiles[{piece.at, piece.shape}];
  if (!copies.empty() && xxh3 != piece.xxh3) {
    throw Damage(fmt::format(
        "ranks {} and {} hold different values for the same piece of '{}'; pipeline stages need "
        "keys of their own, as get_state_dict() gives, and what differs by rank needs per_rank()",
        copies[0].rank, rank, piece.of));
  }
  xxh3 = piece.xxh3;
  copies.push_back({rank, *piece.name});
}

/// Gives a box's corners alternating signs. Boxes cover each element of another exactly once if,
/// and only if, their signed corners add up to its own. This spares comparing every pair.
void add_corners(std::map<std::vector<int64_t>, int>& corners, const Box& box,
                 std::span<const size_t> axes, int sign) {
  for (size_t choice = 0; choice < size_t{1} << axes.size(); ++choice) {
    std::vector<int64_t> corner;
    for (size_t bit = 0; bit < axes.size(); ++bit) {
      corner.push_back(box.at[axes[bit]] + ((choice >> bit & 1) != 0 ? box.shape[axes[bit]] : 0));
    }
    corners[corner] += std::popcount(choice) % 2 == 0 ? sign : -sign;
  }
}

void check_tiling(const std::string& name, const ShardedTensor& tensor) {
  const int64_t wanted = element_count(tensor.shape);
  if (wanted == 0) return;
  std::vector<size_t> split_axes;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const auto is_split = [&](const auto& tile) {
      return tile.box.shape[axis] != tensor.shape[axis];
    };
    if (std::ranges::any_of(tensor.tiles, is_split)) split_axes.push_back(axis);
  }
  if (split_axes.size() > most_split_axes) {
    throw Damage(fmt::format("'{}' is split along more than {} axes", name, most_split_axes));
  }
  std::map<std::vector<int64_t>, int> corners;
  add_corners(corners, {std::vector<int64_t>(tensor.shape.size()), tensor.shape}, split_axes, -1);
  uint64_t held = 0;
  for (const auto& tile : tensor.tiles) {
    add_corners(corners, tile.box, split_axes, 1);
    held += element_count(tile.box.shape);
  }
  if (std::ranges::all_of(corners, [](const auto& corner) { return corner.second == 0; })) return;
  throw Damage(
      std::cmp_less(held, wanted)
          ? fmt::format("the ranks' pieces of '{}' hold {} of its {} elements; every rank of its "
                        "mesh must save it, under the same keys",
                        name, held, wanted)
          : fmt::format("the ranks' pieces of '{}' overlap", name));
}

}  // namespace

std::vector<Piece> parse_pieces(std::string_view text) {
  return parse_json(text).get<std::vector<Piece>>();
}

std::string format_part_index(const PartIndex& part) { return to_text(part); }

PieceIndex parse_index(std::string_view text) {
  PieceIndex index;
  std::map<std::string, Tiles> tiles;
  try {
    index.parts = parse_json(text).get<std::vector<PartIndex>>();
    for (int rank = 0; std::cmp_less(rank, index.parts.size()); ++rank) {
      for (const auto& piece : std::exchange(index.parts[rank].pieces, {})) {
        const auto [entry, is_new] = index.tensors.try_emplace(piece.of);
        if (is_new) entry->second = {parse_dtype(piece.dtype), piece.whole};
        byte_size(piece.of, entry->second.dtype, piece.whole);
        add_piece(entry->second, tiles[piece.of], piece, rank);
      }
    }
  } catch (const std::exception& error) {
    throw Damage(error.what());
  }
  for (auto& [name, found] : tiles) {
    ShardedTensor& tensor = index.tensors.at(name);
    for (auto& [box, held] : found) {
      tensor.tiles.push_back({{box.first, box.second}, std::move(held.second)});
    }
    check_tiling(name, tensor);
  }
  return index;
}

}  // namespace oarlock::checkpoint
