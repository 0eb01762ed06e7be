#include "runtime/vision/resample.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace hexcast {
namespace {

constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

double reach_of(Resampling filter) { return filter == Resampling::Lanczos ? 3 : filter == Resampling::Bicubic ? 2 : 1; }

double kernel_at(Resampling filter, double distance) {
  if (distance >= reach_of(filter)) return 0;
  if (filter == Resampling::Bilinear) return 1 - distance;
  if (filter == Resampling::Bicubic) {
    return distance < 1 ? (1.5 * distance - 2.5) * distance * distance + 1
                        : -0.5 * (((distance - 5) * distance + 8) * distance - 4);
  }
  const auto sinc = [](double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); };
  return sinc(distance) * sinc(distance / 3);
}

// What one result takes from the source's pixels, from `first` on.
struct Taps {
  int64_t first;
  std::vector<int32_t> weights;
};

// Where a picture shrinks, the kernel widens in proportion.
Taps taps_of(int64_t index, int64_t from, int64_t to, Resampling filter) {
  const double step = static_cast<double>(from) / static_cast<double>(to), stretch = std::max(step, 1.0);
  const double centre = (static_cast<double>(index) + 0.5) * step, reach = reach_of(filter) * stretch;
  const auto edge = [&](double place) { return std::clamp(static_cast<int64_t>(std::floor(place + 0.5)), {}, from); };
  Taps taps{edge(centre - reach)};
  std::vector<double> exact;
  for (int64_t i = taps.first; i < edge(centre + reach); ++i)
    exact.push_back(kernel_at(filter, std::abs(static_cast<double>(i) + 0.5 - centre) / stretch));
  const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
  for (const double weight : exact)
    taps.weights.push_back(static_cast<int32_t>(std::lround(weight / total * (1 << kFractionBits))));
  return taps;
}

uint8_t to_byte(int32_t sum) { return std::clamp(sum >> kFractionBits, 0, 255); }

Pixels with_width(const Pixels& source, int64_t width, Resampling filter, ThreadPool& threads) {
  std::vector<Taps> columns;
  for (int64_t x = 0; x < width; ++x) columns.push_back(taps_of(x, source.extent.width, width, filter));
  Pixels result{{source.extent.height, width}, std::vector<uint8_t>(source.extent.height * width * 3)};
  threads.for_each(source.extent.height, [&](int64_t y, int /*worker*/) {
    uint8_t* out = &result.values[y * width * 3];
    for (const Taps& taps : columns) {
      const uint8_t* in = &source.values[(y * source.extent.width + taps.first) * 3];
      int32_t red = kHalf, green = kHalf, blue = kHalf;
      for (const int32_t weight : taps.weights) {
        red += weight * *in++;
        green += weight * *in++;
        blue += weight * *in++;
      }
      for (const int32_t sum : {red, green, blue}) *out++ = to_byte(sum);
    }
  });
  return result;
}

Pixels with_height(const Pixels& source, int64_t height, Resampling filter, ThreadPool& threads) {
  const int64_t line = source.extent.width * 3;
  Pixels result{{height, source.extent.width}, std::vector<uint8_t>(height * line)};
  threads.for_each(height, [&](int64_t y, int /*worker*/) {
    const Taps taps = taps_of(y, source.extent.height, height, filter);
    std::vector<int32_t> sums(line, kHalf);
    const uint8_t* in = &source.values[taps.first * line];
    for (const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += weight * *in++;
    }
    std::ranges::transform(sums, &result.values[y * line], to_byte);
  });
  return result;
}

}  // namespace

Pixels resized(Pixels pixels, Extent wanted, Resampling filter, ThreadPool& threads) {
  // Each pass rounds, so their order matters. This is Pillow 13's, which also keeps a tall strip small.
  if (pixels.extent.height - wanted.height > std::max<int64_t>(0, 2 * (pixels.extent.width - wanted.width)))
    pixels = with_height(pixels, wanted.height, filter, threads);
  if (pixels.extent.width != wanted.width) pixels = with_width(pixels, wanted.width, filter, threads);
  if (pixels.extent.height != wanted.height) pixels = with_height(pixels, wanted.height, filter, threads);
  return pixels;
}

}  // namespace hexcast
