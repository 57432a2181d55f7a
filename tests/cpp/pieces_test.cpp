#include "checkpoint/format/pieces.hpp"

#include "checkpoint/format/manifest.hpp"
#include "support.hpp"

namespace oarlock::test {
namespace {

using checkpoint::Box;

Box pick_box(const std::vector<int64_t>& whole) {
  Box box;
  for (const int64_t length : whole) {
    box.at.push_back(pick(0, length - 1));
    box.shape.push_back(pick(1, length - box.at.back()));
  }
  return box;
}

/// The places in row-major order, within the whole, of a box's elements.
std::vector<int32_t> elements_of(const Box& box, const std::vector<int64_t>& whole) {
  std::vector<int32_t> places{0};
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    for (const int32_t outer : std::exchange(places, {})) {
      for (int index = 0; index < box.shape[axis]; ++index) {
        places.push_back((outer * whole[axis]) + box.at[axis] + index);
      }
    }
  }
  return places;
}

std::vector<int64_t> pick_shape() {
  std::vector<int64_t> shape(pick(0, 3));
  for (auto& length : shape) length = pick(1, 4);
  return shape;
}

std::vector<Box> pick_tiling(const std::vector<int64_t>& whole) {
  std::vector<Box> boxes{{std::vector<int64_t>(whole.size()), whole}};
  for (int cuts = whole.empty() ? 0 : pick(0, 5); cuts > 0; --cuts) {
    Box& first = boxes[pick(0, std::ssize(boxes) - 1)];
    const int axis = pick(0, std::ssize(whole) - 1);
    if (first.shape[axis] == 1) continue;
    Box second = first;
    first.shape[axis] = pick(1, first.shape[axis] - 1);
    second.at[axis] += first.shape[axis];
    second.shape[axis] -= first.shape[axis];
    boxes.push_back(second);
  }
  return boxes;
}

std::string index_refusal(const std::vector<checkpoint::Piece>& by_rank) {
  std::vector<std::string> parts;
  for (const auto& piece : by_rank)
    parts.push_back(checkpoint::format_part_index({.pieces = {piece}}));
  return refusal<checkpoint::Damage>(
      [&] { checkpoint::parse_index("[" + join(parts, ",") + "]"); });
}

TEST(Pieces, AreTakenExactlyIfEachElementIsInOneDistinctPiece) {
  EXPECT_TRUE(rc::check([] {
    const auto whole = pick_shape();
    auto boxes = pick_tiling(whole);
    if (pick(0, 1) == 0) boxes[0] = pick_box(whole);
    if (pick(0, 2) == 0) boxes.push_back(pick_box(whole));
    std::vector<int> counts(checkpoint::element_count(whole));
    std::vector<checkpoint::Piece> pieces;
    for (auto box = boxes.begin(); box != boxes.end(); ++box) {
      pieces.push_back({"w", "F32", whole, "w", box->at, box->shape});
      if (std::find(boxes.begin(), box, *box) != box) continue;
      for (const int32_t place : elements_of(*box, whole)) ++counts[place];
    }
    RC_ASSERT(index_refusal(pieces).empty() ==
              (std::ranges::count(counts, 1) == std::ssize(counts)));
  }));
}

TEST(Pieces, ThatDisagreeAreRefusedByName) {
  const checkpoint::Piece piece{"w", "F32", {2}, "w", {0}, {2}, "one"};
  auto other = piece;
  other.xxh3 = "other";
  EXPECT_THAT(index_refusal({piece, piece, other}),
              HasSubstr("ranks 0 and 2 hold different values"));
  other.whole = {3};
  EXPECT_THAT(index_refusal({piece, other}), HasSubstr("'w' is F32 [3] on rank 1"));
  other = piece;
  other.at = {1};
  EXPECT_THAT(index_refusal({other}), HasSubstr("lies outside"));
  other.name.reset();
  EXPECT_THAT(index_refusal({other}), HasSubstr("hold 0 of its 2 elements"));
}

TEST(Boxes, AnyBlockIsPutTogetherFromTheTilesThatOverlapIt) {
  EXPECT_TRUE(rc::check([] {
    const auto whole = pick_shape();
    const Box wanted = pick_box(whole);
    std::vector<int32_t> block(checkpoint::element_count(wanted.shape), -1);
    for (const Box& tile : pick_tiling(whole)) {
      const auto shared = checkpoint::overlap(tile, wanted);
      if (!shared) continue;
      const auto held = elements_of(tile, whole);
      const auto start = shared == tile ? checkpoint::unbroken_offset(tile, wanted) : std::nullopt;
      if (start) {
        std::ranges::copy(held, block.begin() + *start);
      } else {
        checkpoint::copy_box(*shared, sizeof(int32_t),
                             reinterpret_cast<const std::byte*>(held.data()), tile,
                             reinterpret_cast<std::byte*>(block.data()), wanted);
      }
    }
    RC_ASSERT(block == elements_of(wanted, whole));
  }));
}

}  // namespace
}  // namespace oarlock::test
