#include "collective/reduce.hpp"

#include <cstring>

// The loader picks a clone before ThreadSanitizer has started, which that does not survive.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define OARLOCK_FOR_EACH_CPU [[gnu::target_clones("arch=x86-64-v4", "avx2", "default")]]
#else
#define OARLOCK_FOR_EACH_CPU
#endif

namespace oarlock::collective {
namespace {

// Everything below is inlined into each clone, and has no branch that would keep it from vectors.

template <class T>
struct Native {
  using Stored = T;
  [[gnu::always_inline]] static T load(T value) { return value; }
  [[gnu::always_inline]] static T store(T value) { return value; }
};

struct BFloat16 {
  using Stored = uint16_t;
  [[gnu::always_inline]] static float load(uint16_t value) {
    return __builtin_bit_cast(float, uint32_t{value} << 16);
  }
  [[gnu::always_inline]] static uint16_t store(float value) {
    const auto bits = __builtin_bit_cast(uint32_t, value);
    const uint32_t nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return (bits & 0x7fff'ffff) > 0x7f80'0000 ? 0x7fc0 : nearest_even;
  }
};

/// GCC converts its own _Float16 one element at a time.
struct Float16 {
  using Stored = uint16_t;
  static constexpr uint32_t bias_gap = (127 - 15) << 23;

  [[gnu::always_inline]] static float load(uint16_t value) {
    const int32_t magnitude = value & 0x7fff;
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * bias_gap : bias_gap);
    const auto tiny = __builtin_bit_cast(uint32_t, static_cast<float>(magnitude) * 0x1p-24F);
    return __builtin_bit_cast(float,
                              ((value & 0x8000U) << 16) | (magnitude < 0x400 ? tiny : normal));
  }
  [[gnu::always_inline]] static uint16_t store(float value) {
    const auto bits = __builtin_bit_cast(uint32_t, value);
    const uint32_t magnitude = bits & 0x7fff'ffff;
    const uint32_t normal = (magnitude - bias_gap + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    // The last bit of 0.5 is worth the smallest float16, so the addition does the rounding.
    const uint32_t tiny =
        __builtin_bit_cast(uint32_t, __builtin_bit_cast(float, magnitude) + 0.5F) - 0x3f00'0000;
    const uint32_t finite = magnitude < 0x3880'0000 ? tiny : normal;
    const uint32_t beyond = magnitude > 0x7f80'0000 ? 0x7e00 : 0x7c00;
    return ((bits >> 16) & 0x8000) | (magnitude < 0x4780'0000 ? finite : beyond);
  }
};

struct Operands {
  std::byte* result;
  const std::byte* left;
  const std::byte* right;
  size_t bytes;
  /// What `average` divides by.
  int ranks;
};

template <Reduction How, class T>
[[gnu::always_inline]] inline T combined(T left, T right, int ranks) {
  // Unsigned, since integers wrap around.
  using Wide = std::conditional_t<std::is_floating_point_v<T>, T,
                                  std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;
  if constexpr (How == Reduction::sum) return static_cast<Wide>(left) + static_cast<Wide>(right);
  if constexpr (How == Reduction::product) {
    return static_cast<Wide>(left) * static_cast<Wide>(right);
  }
  if constexpr (How == Reduction::average) return left / static_cast<T>(ranks);
  // Only NaN differs from itself.
  // NOLINTBEGIN(misc-redundant-expression)
  if constexpr (How == Reduction::min) return right < left || right != right ? right : left;
  if constexpr (How == Reduction::max) return right > left || right != right ? right : left;
  // NOLINTEND(misc-redundant-expression)
  if constexpr (How == Reduction::bit_and) return left & right;
  if constexpr (How == Reduction::bit_or) return left | right;
  if constexpr (How == Reduction::bit_xor) return left ^ right;
}

template <class Format, Reduction How>
[[gnu::always_inline]] inline void each(Operands operands) {
  using Stored = typename Format::Stored;
  auto* result = reinterpret_cast<Stored*>(operands.result);
  const auto* left = reinterpret_cast<const Stored*>(operands.left);
  const auto* right = reinterpret_cast<const Stored*>(operands.right);
  const size_t count = operands.bytes / sizeof(Stored);
  const int ranks = operands.ranks;
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    result[i] = Format::store(combined<How>(Format::load(left[i]), Format::load(right[i]), ranks));
  }
}

template <class Format>
[[gnu::always_inline]] inline void numbers(Operands operands, Reduction how) {
  if (how == Reduction::sum) each<Format, Reduction::sum>(operands);
  if (how == Reduction::product) each<Format, Reduction::product>(operands);
  if (how == Reduction::min) each<Format, Reduction::min>(operands);
  if (how == Reduction::max) each<Format, Reduction::max>(operands);
  if constexpr (std::is_floating_point_v<decltype(Format::load({}))>) {
    if (how == Reduction::average) each<Format, Reduction::average>(operands);
  }
}

OARLOCK_FOR_EACH_CPU void combine(Operands operands, DType dtype, Reduction how) {
  if (dtype == DType::boolean && how != Reduction::bit_xor) {
    const bool any = how == Reduction::sum || how == Reduction::max || how == Reduction::bit_or;
    how = any ? Reduction::bit_or : Reduction::bit_and;
  }
  if (how == Reduction::bit_and) return each<Native<uint8_t>, Reduction::bit_and>(operands);
  if (how == Reduction::bit_or) return each<Native<uint8_t>, Reduction::bit_or>(operands);
  if (how == Reduction::bit_xor) return each<Native<uint8_t>, Reduction::bit_xor>(operands);
  if (dtype == DType::f32) return numbers<Native<float>>(operands, how);
  if (dtype == DType::f64) return numbers<Native<double>>(operands, how);
  if (dtype == DType::bf16) return numbers<BFloat16>(operands, how);
  if (dtype == DType::f16) return numbers<Float16>(operands, how);
  if (dtype == DType::i8) return numbers<Native<int8_t>>(operands, how);
  if (dtype == DType::u8) return numbers<Native<uint8_t>>(operands, how);
  if (dtype == DType::i16) return numbers<Native<int16_t>>(operands, how);
  if (dtype == DType::u16) return numbers<Native<uint16_t>>(operands, how);
  if (dtype == DType::i32) return numbers<Native<int32_t>>(operands, how);
  if (dtype == DType::u32) return numbers<Native<uint32_t>>(operands, how);
  if (dtype == DType::i64) return numbers<Native<int64_t>>(operands, how);
  if (dtype == DType::u64) return numbers<Native<uint64_t>>(operands, how);
}

}  // namespace

bool can_reduce(DType dtype, Reduction reduction) {
  if (dtype == DType::f8_e4m3 || dtype == DType::f8_e5m2) return false;
  const bool floating =
      dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32 || dtype == DType::f64;
  return floating ? reduction < Reduction::bit_and : reduction != Reduction::average;
}

void reduce(std::byte* result, std::span<const std::byte* const> sources, size_t bytes, DType dtype,
            Reduction reduction) {
  if (bytes == 0) return;
  const int ranks = static_cast<int>(sources.size());
  const bool average = reduction == Reduction::average;
  const std::byte* so_far = sources[0];
  for (const std::byte* source : sources.subspan(1)) {
    combine({result, so_far, source, bytes, ranks}, dtype, average ? Reduction::sum : reduction);
    so_far = result;
  }
  if (so_far != result) std::memcpy(result, so_far, bytes);
  if (average) combine({result, result, result, bytes, ranks}, dtype, reduction);
}

}  // namespace oarlock::collective
