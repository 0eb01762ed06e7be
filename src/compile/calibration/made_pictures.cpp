#include "compile/calibration/made_pictures.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/random.h"

namespace hexcast {
namespace {

using Colour = std::array<double, 3>;

// Places go from 0 to 1 along each side.
class Canvas {
 public:
  Canvas(Extent extent, uint64_t seed) : extent_(extent), random_(seed), colours_(extent.height * extent.width) {}

  // Discs of all sizes that hide each other, under uneven light, have the statistics of photographs.
  void scene() {
    box(0, 0, 1, 1, any_colour());
    for (int disc = 0; disc < 150; ++disc) {
      const double x = random_.uniform(), y = random_.uniform(), radius = 0.4 / (1 + disc * between(0.1, 0.5));
      const double squash = between(0.4, 1);
      const Colour colour = any_colour();
      paint(x - radius, y - radius, x + radius, y + radius, [&](double across, double down, Colour& pixel) {
        if (std::hypot(across - x, (down - y) / squash) > radius) return;
        for (size_t i = 0; i < 3; ++i) pixel[i] = colour[i] * (1 + 0.3 * (y - down) / radius);
      });
    }
    add_clouds(0.12, 0.7);
  }

  void page() {
    const bool is_dark = random_.below(4) == 0;
    box(0, 0, 1, 1, grey(is_dark ? 0.05 : 1));
    const double size = between(0.025, 0.09);
    for (int line = 1; (line + 1) * 1.6 * size < 1; ++line)
      write(0.05, line * 1.6 * size, between(0.5, 0.95), size, grey(is_dark ? 0.9 : 0));
  }

  void chart() {
    box(0, 0, 1, 1, grey(1));
    const int64_t bars = 3 + random_.below(8);
    const double step = 0.8 / static_cast<double>(bars);
    for (int64_t bar = 0; bar < bars; ++bar) {
      const double left = 0.12 + static_cast<double>(bar) * step;
      box(left, between(0.2, 0.8), left + 0.7 * step, 0.85, any_colour());
      write(left, 0.88, left + 0.7 * step, 0.03, grey(0));
    }
    box(0.095, 0.15, 0.1, 0.85, grey(0));
    box(0.095, 0.85, 0.95, 0.855, grey(0));
    write(0.25, 0.05, 0.75, 0.05, grey(0));
  }

  void texture() {
    box(0, 0, 1, 1, any_colour());
    add_clouds(0.35, between(0.4, 0.9));
  }

  [[nodiscard]] Pixels pixels() const {
    Pixels result{extent_};
    for (const Colour& colour : colours_) {
      for (const double level : colour) result.values.push_back(std::lround(255 * std::clamp(level, 0.0, 1.0)));
    }
    return result;
  }

 private:
  static Colour grey(double level) { return {level, level, level}; }
  double between(double low, double high) { return std::lerp(low, high, random_.uniform()); }
  Colour any_colour() {
    const double light = between(0.1, 0.9), vivid = random_.uniform();
    return {light + vivid * between(-0.5, 0.5), light + vivid * between(-0.5, 0.5), light + vivid * between(-0.5, 0.5)};
  }

  template <class Change>
  void paint(double left, double top, double right, double bottom, const Change& change) {
    const auto height = static_cast<double>(extent_.height), width = static_cast<double>(extent_.width);
    const auto index = [](double place, double length) {
      return static_cast<int64_t>(std::clamp(place, 0.0, 1.0) * length);
    };
    for (int64_t y = index(top, height); y < index(bottom, height); ++y) {
      for (int64_t x = index(left, width); x < index(right, width); ++x)
        change(static_cast<double>(x) / width, static_cast<double>(y) / height, colours_[y * extent_.width + x]);
    }
  }

  void box(double left, double top, double right, double bottom, const Colour& colour) {
    paint(left, top, right, bottom, [&](double /*across*/, double /*down*/, Colour& pixel) { pixel = colour; });
  }

  // Letters of seven strokes, as on a digital clock.
  void write(double left, double top, double right, double size, const Colour& ink) {
    const double wide = 0.5 * size, pen = 0.12 * size;
    for (int letter = 0; left + (letter + 1) * 0.7 * size < right; ++letter) {
      const double x = left + letter * 0.7 * size;
      const int64_t strokes = random_.below(6) == 0 ? 0 : random_.below(128) | random_.below(128);
      for (int stroke = 0; stroke < 7; ++stroke) {
        if ((strokes >> stroke & 1) == 0) continue;
        const double y = top + (stroke < 3 ? stroke : stroke % 2) * (size - pen) / 2,
                     start = stroke < 5 ? x : x + wide - pen;
        box(start, y, start + (stroke < 3 ? wide : pen), y + (stroke < 3 ? pen : size / 2), ink);
      }
    }
  }

  // Smooth noise at every scale, each `fading` times as strong as the last.
  void add_clouds(double strength, double fading) {
    for (int64_t cells = 2; cells <= std::max(extent_.height, extent_.width) / 2; cells *= 2, strength *= fading) {
      std::vector<double> knots((cells + 1) * (cells + 1));
      for (double& knot : knots) knot = between(-strength, strength);
      const Colour tint{between(0.5, 1), between(0.5, 1), between(0.5, 1)};
      paint(0, 0, 1, 1, [&](double across, double down, Colour& pixel) {
        const double x = across * static_cast<double>(cells), y = down * static_cast<double>(cells);
        const double* corner = &knots[static_cast<int64_t>(y) * (cells + 1) + static_cast<int64_t>(x)];
        const auto along = [&](const double* knot) { return knot[0] + (knot[1] - knot[0]) * (x - std::floor(x)); };
        const double level = along(corner) + (along(corner + cells + 1) - along(corner)) * (y - std::floor(y));
        for (size_t i = 0; i < 3; ++i) pixel[i] += tint[i] * level;
      });
    }
  }

  Extent extent_;
  Random random_;
  std::vector<Colour> colours_;
};

}  // namespace

Pixels make_picture(Extent extent, uint64_t seed) {
  constexpr std::array kKinds{&Canvas::scene, &Canvas::page, &Canvas::chart, &Canvas::texture};
  Canvas canvas(extent, seed);
  (canvas.*kKinds[seed % kKinds.size()])();
  return canvas.pixels();
}

}  // namespace hexcast
