#include "graph/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>

#include "base/error.h"

namespace hexcast::reference {
namespace {

using Floats = std::vector<float>;

size_t columns_of(const Weight& weight) { return static_cast<size_t>(weight.values.columns()); }

double dot(const float* a, const float* b, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

Floats project(const Floats& x, const Weight& weight, const Weight* bias = nullptr) {
  const size_t inputs = columns_of(weight);
  const auto outputs = static_cast<size_t>(weight.values.rows());
  const Floats matrix = weight.to_floats();
  const Floats offsets = bias != nullptr ? bias->to_floats() : Floats(outputs);
  Floats y(x.size() / inputs * outputs);
  for (size_t i = 0; i < y.size(); ++i) {
    const size_t output = i % outputs;
    y[i] = static_cast<float>(dot(&x[i / outputs * inputs], &matrix[output * inputs], inputs) + offsets[output]);
  }
  return y;
}

Floats normalize(Floats x, size_t width, const Weight* gain, double epsilon, double offset = 0, double floor = 0) {
  const Floats gains = gain != nullptr ? gain->to_floats() : Floats(width, 1);
  for (size_t start = 0; start < x.size(); start += width) {
    const double root =
        std::max(std::sqrt(dot(&x[start], &x[start], width) / static_cast<double>(width) + epsilon) + offset, floor);
    for (size_t i = 0; i < width; ++i) x[start + i] = static_cast<float>(x[start + i] / root) * gains[i];
  }
  return x;
}

void turn(Floats& x, const Floats& angles, size_t head_size) {
  const size_t half = head_size / 2;
  const size_t width = x.size() / (angles.size() / head_size);
  for (size_t start = 0; start < x.size(); start += head_size) {
    const float* cos = &angles[start / width * head_size];
    const float* sin = cos + half;
    for (size_t i = 0; i < half; ++i) {
      const float first = x[start + i];
      const float second = x[start + half + i];
      x[start + i] = first * cos[i] - second * sin[i];
      x[start + half + i] = second * cos[i] + first * sin[i];
    }
  }
}

void to_probabilities(std::vector<double>& scores) {
  const double largest = *std::ranges::max_element(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - largest);
  for (double& score : scores) score /= sum;
}

float logistic(float x) { return 1 / (1 + std::exp(-x)); }

// Causal and depthwise.
Floats convolve_tokens(const Floats& x, const Floats& taps, size_t width) {
  Floats y(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    for (size_t back = 0; back < taps.size() && back <= i; back += width)
      y[i] += taps[taps.size() - width - back + i % width] * x[i - back];
  }
  return y;
}

float activate(Activation activation, float x) {
  if (activation == Activation::Silu) return x / (1 + std::exp(-x));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<float>) * (x + 0.044715F * x * x * x)));
}

}  // namespace

Floats embedding(Inputs in, const Attributes& /*attributes*/) {
  const std::span<const int32_t> tokens = in[0]->values.as<int32_t>();
  const size_t width = columns_of(*in[1]);
  Floats y(tokens.size() * width);
  for (size_t t = 0; t < tokens.size(); ++t) in[1]->read_row(tokens[t], &y[t * width]);
  return y;
}

Floats rotary_angles(Inputs in, const Attributes& /*attributes*/) {
  const Floats frequencies = in[1]->to_floats();
  Floats y;
  for (const float position : in[0]->to_floats()) {
    for (const float frequency : frequencies) y.push_back(std::cos(position * frequency));
    for (const float frequency : frequencies) y.push_back(std::sin(position * frequency));
  }
  return y;
}

Floats rms_norm(Inputs in, const Attributes& attributes) {
  return normalize(in[0]->to_floats(), columns_of(*in[0]), in[1], attribute(attributes, "epsilon"),
                   attribute_or(attributes, "offset", 0), attribute_or(attributes, "floor", 0));
}

Floats linear(Inputs in, const Attributes& attributes) {
  Floats y = project(in[0]->to_floats(), *in[1], in[2]);
  if (const float cap = softcap_of(attributes); cap != 0) {
    for (float& value : y) value = cap * std::tanh(value / cap);
  }
  return y;
}

Floats self_attention(Inputs in, const Attributes& attributes) {
  using namespace attention;
  const HeadLayout layout(attributes);
  const auto heads = static_cast<size_t>(layout.heads);
  const auto kv_heads = static_cast<size_t>(layout.kv_heads);
  const auto size = static_cast<size_t>(layout.head_size);
  const double score_scale = attribute(attributes, "score_scale");
  const auto window = static_cast<size_t>(window_of(attributes));

  if (in[Source] != nullptr) throw internal_error("a node alone cannot attend to another's keys; expand the graph");
  const Floats x = in[X]->to_floats();
  Floats q = project(x, *in[Q], in[QBias]);
  Floats k = project(x, *in[K], in[KBias]);
  Floats v = project(x, *in[V], in[VBias]);
  if (flag_attribute(attributes, "value_norm")) v = normalize(v, size, nullptr, attribute(attributes, "epsilon"));
  if (in[QGain] != nullptr) q = normalize(q, size, in[QGain], attribute(attributes, "epsilon"));
  if (in[KGain] != nullptr) k = normalize(k, size, in[KGain], attribute(attributes, "epsilon"));
  if (in[Angles] != nullptr) {
    turn(q, in[Angles]->to_floats(), size);
    turn(k, in[Angles]->to_floats(), size);
  }

  Floats context(q.size());
  for (size_t query = 0; query < q.size() / size; ++query) {
    const size_t kv_head = query % heads / (heads / kv_heads);
    const size_t end = query / heads + 1;
    std::vector<double> probabilities(std::min(end, window));
    const auto kv_start = [&](size_t seen) {
      return ((end - probabilities.size() + seen) * kv_heads + kv_head) * size;
    };
    for (size_t t = 0; t < probabilities.size(); ++t)
      probabilities[t] = score_scale * dot(&q[query * size], &k[kv_start(t)], size);
    to_probabilities(probabilities);
    for (size_t t = 0; t < probabilities.size(); ++t) {
      for (size_t i = 0; i < size; ++i)
        context[query * size + i] += static_cast<float>(probabilities[t] * v[kv_start(t) + i]);
    }
  }
  if (in[Gate] != nullptr) {
    std::ranges::transform(context, project(x, *in[Gate]), context.begin(),
                           [](float value, float gate) { return value * logistic(gate); });
  }
  return project(context, *in[Out], in[OutBias]);
}

Floats gated_mlp(Inputs in, const Attributes& attributes) {
  const Activation activation = activation_of(attributes);
  const Floats x = in[mlp::X]->to_floats();
  Floats product = project(x, *in[mlp::Gate]);
  std::ranges::transform(product, project(x, *in[mlp::Up]), product.begin(),
                         [=](float gate, float up) { return activate(activation, gate) * up; });
  return project(product, *in[mlp::Down]);
}

Floats gated_conv(Inputs in, const Attributes& /*attributes*/) {
  const Floats x = in[short_conv::X]->to_floats();
  Floats gated = project(x, *in[short_conv::B]);
  std::ranges::transform(gated, project(x, *in[short_conv::V]), gated.begin(), std::multiplies());
  Floats product = convolve_tokens(gated, in[short_conv::Taps]->to_floats(), columns_of(*in[short_conv::Out]));
  std::ranges::transform(product, project(x, *in[short_conv::C]), product.begin(), std::multiplies());
  return project(product, *in[short_conv::Out]);
}

Floats gated_delta(Inputs in, const Attributes& attributes) {
  using namespace delta_net;
  const DeltaLayout layout(attributes);
  const Floats x = in[X]->to_floats();
  const auto convolved = [&](size_t part) {
    Floats y = convolve_tokens(project(x, *in[Q + part]), in[QTaps + part]->to_floats(), layout.widths()[part]);
    for (float& value : y) value = activate(Activation::Silu, value);
    return y;
  };
  const auto keys = static_cast<size_t>(layout.key_size), size = static_cast<size_t>(layout.value_size);
  const auto heads = static_cast<size_t>(layout.value_heads), group = heads / static_cast<size_t>(layout.key_heads);
  const auto of_unit_length = [&](Floats y) {
    y = normalize(std::move(y), keys, nullptr, kLengthEpsilon / static_cast<double>(keys));
    for (float& value : y) value /= std::sqrt(static_cast<float>(keys));
    return y;
  };
  const Floats q = of_unit_length(convolved(0)), k = of_unit_length(convolved(1)), v = convolved(2);
  const Floats decays = project(x, *in[Decay], in[DecayBias]), betas = project(x, *in[Beta]), z = project(x, *in[Z]);
  const Floats rates = in[DecayRate]->to_floats(), gains = in[Gain]->to_floats();

  Floats matrices(heads * size * keys), product;
  for (size_t place = 0; place < betas.size(); ++place) {
    const size_t head = place % heads;
    const double decay = std::exp(-rates[head] * std::log1p(std::exp(static_cast<double>(decays[place]))));
    const float* key = &k[place / group * keys];
    Floats result(size);
    for (size_t c = 0; c < size; ++c) {
      float* column = &matrices[(head * size + c) * keys];
      const double update = logistic(betas[place]) * (v[place * size + c] - decay * dot(column, key, keys));
      for (size_t i = 0; i < keys; ++i) column[i] = static_cast<float>(decay * column[i] + key[i] * update);
      result[c] = static_cast<float>(dot(column, &q[place / group * keys], keys));
    }
    result = normalize(std::move(result), size, nullptr, result_epsilon(attributes));
    for (size_t c = 0; c < size; ++c)
      product.push_back(result[c] * gains[head * size + c] * activate(Activation::Silu, z[place * size + c]));
  }
  return project(product, *in[Out]);
}

Floats mixture(Inputs in, const Attributes& attributes) {
  using namespace experts;
  const Floats x = in[X]->to_floats(), logits = project(x, *in[Router]), down = in[Down]->to_floats();
  const Floats gates = project(x, *in[Gate]), ups = project(x, *in[Up]);
  const size_t width = columns_of(*in[X]), inner_width = columns_of(*in[Down]),
               count = down.size() / inner_width / width;
  const Floats bias = in[ChoiceBias] != nullptr ? in[ChoiceBias]->to_floats() : Floats(count);
  Floats y(x.size());
  for (size_t t = 0; t < x.size() / width; ++t) {
    std::vector<double> shares(&logits[t * count], &logits[t * count] + count);
    if (flag_attribute(attributes, "sigmoid")) {
      for (double& share : shares) share = logistic(static_cast<float>(share));
    } else {
      to_probabilities(shares);
    }
    std::vector<size_t> chosen(count);
    std::iota(chosen.begin(), chosen.end(), 0);
    std::ranges::stable_sort(chosen, std::greater(), [&](size_t expert) { return shares[expert] + bias[expert]; });
    chosen.resize(integer_attribute(attributes, "chosen"));
    double total = 0;
    for (const size_t expert : chosen) total += shares[expert];
    for (const size_t expert : chosen) {
      Floats product;
      for (size_t i = (t * count + expert) * inner_width; product.size() < inner_width; ++i)
        product.push_back(activate(Activation::Silu, gates[i]) * ups[i]);
      const double share = shares[expert] / (flag_attribute(attributes, "renormalize") ? total : 1);
      for (size_t c = 0; c < width; ++c)
        y[t * width + c] +=
            static_cast<float>(share * dot(product.data(), &down[(expert * width + c) * inner_width], inner_width));
    }
  }
  return y;
}

Floats per_layer_input(Inputs in, const Attributes& attributes) {
  using namespace per_layer;
  const size_t size = columns_of(*in[Out]), first = integer_attribute(attributes, "first");
  const Floats rows = in[Rows]->to_floats(), gates = project(in[X]->to_floats(), *in[Gate]);
  Floats product = normalize(project(in[Embedded]->to_floats(), *in[per_layer::Projection]), size, in[Gain],
                             attribute(attributes, "epsilon"));
  for (size_t i = 0; i < product.size(); ++i) {
    product[i] += rows[i / size * columns_of(*in[Rows]) + first + i % size];
    product[i] *= activate(Activation::TanhGelu, gates[i]);
  }
  return project(product, *in[Out]);
}

}  // namespace hexcast::reference
