#include "runtime/decoder/context_shift.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "backend/cpu/decoder/history_cache.h"
#include "backend/cpu/decoder/kv_cache.h"

namespace hexcast {
namespace {

// One for each of a head's pairs; none for a layer without RoPE.
std::vector<std::complex<float>> rotations_back(const Graph& graph, const Node& attention, size_t distance) {
  std::vector<std::complex<float>> rotations;
  if (attention.inputs[attention::Angles] == kAbsent) return rotations;
  for (const double frequency : graph.weight(graph.producer(attention.inputs[attention::Angles]), 1)->to_floats())
    rotations.emplace_back(std::polar(1.0, -frequency * static_cast<double>(distance)));
  return rotations;
}

void copy_cells(auto& cache, std::span<const CellMove> moves) {
  std::vector<std::byte> held(moves.size() * cache.cell_bytes());
  for (size_t i = 0; i < moves.size(); ++i) cache.save(moves[i].from, &held[i * cache.cell_bytes()]);
  for (size_t i = 0; i < moves.size(); ++i) cache.load(moves[i].to, &held[i * cache.cell_bytes()]);
}

void rotate_keys(cpu::KvCache& cache, std::span<const CellMove> moves, std::span<const std::complex<float>> rotations) {
  std::vector<float> keys(cache.width()), values(cache.width());
  const size_t half = rotations.size();
  for (const CellMove& move : moves) {
    cache.read(move.to, keys.data(), values.data());
    for (size_t head = 0; head < keys.size(); head += 2 * half) {
      for (size_t i = head; i < head + half; ++i) {
        const std::complex<float> pair = std::complex(keys[i], keys[i + half]) * rotations[i - head];
        keys[i] = pair.real();
        keys[i + half] = pair.imag();
      }
    }
    cache.write(move.to, keys.data(), values.data());
  }
}

}  // namespace

Gap Gap::between(std::span<const int32_t> before, std::span<const int32_t> after) {
  const auto first = static_cast<size_t>(std::ranges::mismatch(before, after).in1 - before.begin());
  if (first == 0 || after.size() >= before.size() || std::ranges::min(before) < 0) return {};
  const std::span lost = before.subspan(first, before.size() - after.size());
  if (!std::ranges::equal(before.subspan(first + lost.size()), after.subspan(first))) return {};
  return {first, {lost.begin(), lost.end()}};
}

std::vector<int32_t> Gap::restored(std::span<const int32_t> after) const {
  std::vector<int32_t> before(after.begin(), after.end());
  before.insert(before.begin() + static_cast<ptrdiff_t>(std::min(first, after.size())), tokens.begin(), tokens.end());
  return before;
}

void shift_cells(const Graph& graph, const cpu::Caches& caches, std::span<const CellMove> moves, size_t staying,
                 size_t distance) {
  for (const auto& history : caches.histories) copy_cells(*history, moves);
  size_t next = 0;
  for (const Mixer& mixer : Layers(graph).mixers) {
    if (!mixer.has_cache()) continue;
    cpu::KvCache& cache = *caches.keys_and_values.at(next++);
    copy_cells(cache, moves);
    const std::vector<std::complex<float>> rotations = rotations_back(graph, *mixer.node, distance);
    if (!rotations.empty()) rotate_keys(cache, moves.subspan(staying), rotations);
  }
}

}  // namespace hexcast
