#pragma once

#include <unordered_map>

#include "checkpoint/format/copy.hpp"
#include "spec/fields.hpp"

// The index of a checkpoint in the form `pieces`, which says where each part of each tensor is.
namespace oarlock::checkpoint {

constexpr const char* index_name = "index.json";

struct Piece {
  /// The whole tensor's name, element type and shape.
  std::string of;
  std::string dtype;
  std::vector<int64_t> whole;
  /// Its name in the rank's file. Nothing if the rank has the tensor but keeps no piece of it.
  std::optional<std::string> name;
  std::vector<int64_t> at;
  std::vector<int64_t> shape;
  std::string xxh3;
  OARLOCK_FIELDS(of, dtype, whole, name, at, shape, xxh3)
};

/// One rank's entry. Its checksums let a reader verify as much of the file as it reads.
struct PartIndex {
  /// Empty unless the file also holds the state's structure and its unsharded values.
  std::string structure_xxh3;
  std::string header_xxh3;
  /// Of each tensor, in the file's order.
  std::vector<std::string> tensors_xxh3;
  std::vector<Piece> pieces;
  OARLOCK_FIELDS(structure_xxh3, header_xxh3, tensors_xxh3, pieces)
};

struct ShardedTensor {
  struct Source {
    int rank;
    std::string name;
  };
  struct Tile {
    Box box;
    /// Ranks that hold the same bytes, lowest first.
    std::vector<Source> copies;
  };

  DType dtype = DType::u8;
  std::vector<int64_t> shape;
  std::vector<Tile> tiles;
};

struct PieceIndex {
  /// By rank.
  std::vector<PartIndex> parts;
  std::unordered_map<std::string, ShardedTensor> tensors;
};

std::vector<Piece> parse_pieces(std::string_view text);
std::string format_part_index(const PartIndex& part);

/// Takes a JSON list of every rank's entry. Throws Damage unless the pieces tile each tensor
/// exactly, and ranks that hold the same piece agree on it.
PieceIndex parse_index(std::string_view text);

}  // namespace oarlock::checkpoint
