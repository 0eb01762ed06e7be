#pragma once

#include "backend/cpu/kernels/table.h"
#include "backend/cpu/kernels/vectors.h"

namespace hexcast::cpu {

// The delta rule in chunks: a token reads the matrix as the chunk found it, and makes up for the tokens since then by
// their keys and updates. The matrix is written once a chunk, and no token's result depends on how many run with it.
template <class Isa>
class DeltaKernels {
 public:
  static void run(const DeltaChunk& chunk) {
    // What is left, after token i, of token j's update; and of the matrix, in the last place.
    float left[kPageCells][kPageCells + 1];
    float key_weights[kPageCells][kPageCells], query_weights[kPageCells][kPageCells];
    for (int i = chunk.first; i < chunk.end; ++i) {
      float share = 1;
      for (int j = i; j >= 0; share *= chunk.decays[j--]) {
        left[i][j] = share = share < kNothing ? 0 : share;
        key_weights[i][j] = share * dot(chunk.keys[i], chunk.keys[j], chunk.key_size);
        query_weights[i][j] = share * dot(chunk.queries[i], chunk.keys[j], chunk.key_size);
      }
      left[i][kPageCells] = share < kNothing ? 0 : share;
    }
    for (int64_t column = 0; column < chunk.value_size; column += kStrip) {
      const int64_t count = chunk.value_size - column;
      for (int i = chunk.first; i < chunk.end; ++i) {
        Strip by_key{}, by_query{};
        for (int64_t k = 0; chunk.matrix != nullptr && k < chunk.key_size; ++k) {
          const Strip line = Strip::load(chunk.matrix + k * chunk.value_size + column, count);
          by_key.add(line, chunk.keys[i][k]);
          by_query.add(line, chunk.queries[i][k]);
        }
        Strip error = Strip::load(chunk.updates[i] + column, count), result{}, update{};
        error.add(by_key, -left[i][kPageCells]);
        result.add(by_query, left[i][kPageCells]);
        for (int j = 0; j < i; ++j) {
          const Strip earlier = Strip::load(chunk.earlier_updates[j] + column, count);
          error.add(earlier, -key_weights[i][j]);
          result.add(earlier, query_weights[i][j]);
        }
        update.add(error, chunk.betas[i]);
        result.add(update, query_weights[i][i]);
        update.store(chunk.updates[i] + column, count);
        result.store(chunk.results[i] + column, count);
      }
      if (chunk.new_matrix != nullptr) fold(chunk, left[chunk.end - 1], column, count);
    }
  }

 private:
  using V = Vectors<Isa>;
  using Floats = typename Isa::Floats;
  static constexpr int64_t kLanes = Isa::kLanes, kVectors = 4, kStrip = kVectors * kLanes;
  // Smaller shares would lead to denormal numbers, which are slow.
  static constexpr float kNothing = 1e-15F;

  // Some columns, which stay in registers.
  struct Strip {
    Floats parts[kVectors];

    [[gnu::always_inline]] static Strip load(const float* from, int64_t count) {
      if (count < kStrip) return load_end(from, count);
      return {{V::load(from), V::load(from + kLanes), V::load(from + 2 * kLanes), V::load(from + 3 * kLanes)}};
    }
    [[gnu::always_inline]] static Strip load_end(const float* from, int64_t count) {
      Strip strip{};
      for (int64_t v = 0; v < kVectors; ++v)
        strip.parts[v] = V::load_some(from + V::fewer(v * kLanes, count), count - v * kLanes);
      return strip;
    }
    [[gnu::always_inline]] void store(float* to, int64_t count) const {
      for (int64_t v = 0; v < kVectors; ++v)
        V::store_some(to + V::fewer(v * kLanes, count), parts[v], count - v * kLanes);
    }
    [[gnu::always_inline]] void add(const Strip& other, float factor) {
      for (int64_t v = 0; v < kVectors; ++v) parts[v] = Isa::fma(other.parts[v], V::splat(factor), parts[v]);
    }
  };

  static float dot(const float* a, const float* b, int64_t count) {
    Floats sum{};
    for (int64_t i = 0; i < count; i += kLanes)
      sum = Isa::fma(V::load_some(a + i, count - i), V::load_some(b + i, count - i), sum);
    return V::sum_of(sum);
  }

  static void fold(const DeltaChunk& chunk, const float* left, int64_t column, int64_t count) {
    Strip updates[kPageCells] = {};
    for (int j = 0; j < chunk.end; ++j) updates[j].add(Strip::load(chunk.earlier_updates[j] + column, count), left[j]);
    for (int64_t k = 0; k < chunk.key_size; ++k) {
      const int64_t place = k * chunk.value_size + column;
      Strip line{};
      if (chunk.matrix != nullptr) line.add(Strip::load(chunk.matrix + place, count), left[kPageCells]);
      for (int j = 0; j < chunk.end; ++j) line.add(updates[j], chunk.keys[j][k]);
      line.store(chunk.new_matrix + place, count);
    }
  }
};

}  // namespace hexcast::cpu
