#include "models/huggingface/hf_rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"

namespace hexcast {
namespace {

constexpr const char* kOriginalContext = "original_max_position_embeddings";
constexpr const char* kPartial = "partial_rotary_factor";

void read_llama3(const Settings& scaling, Rope& rope) {
  const Rope::Ramp ramp{.original_context = scaling.positive(kOriginalContext),
                        .low_turns = scaling.positive("low_freq_factor"),
                        .high_turns = scaling.positive("high_freq_factor")};
  if (ramp.high_turns <= ramp.low_turns) throw scaling.invalid("high_freq_factor", "over low_freq_factor");
  rope.ramp = ramp;
}

void read_yarn(const Settings& scaling, int32_t max_context, Rope& rope) {
  // Here transformers takes a zero for an absent key.
  const auto number = [&](const char* key, double fallback) {
    return scaling.at(key) == 0 ? fallback : scaling.positive(key, fallback);
  };
  rope.yarn = {{number(kOriginalContext, max_context), number("beta_slow", 1), number("beta_fast", 32)},
               scaling.flag("truncate", true)};
  const auto growth = [&](double rate) { return 1 + 0.1 * rate * std::log(std::max(rope.slowdown, 1.0)); };
  const double above = number("mscale", 0);
  const double below = number("mscale_all_dim", 0);
  rope.attention_factor =
      scaling.positive("attention_factor", above > 0 && below > 0 ? growth(above) / growth(below) : growth(1));
}

// Past the original context, transformers changes to the long factors for every position, the earlier ones included.
// No cache can follow that, so the context ends there.
void read_longrope(const Settings& file, const Settings& scaling, DecoderConfig& decoder, Rope& rope) {
  const Json& factors = scaling.at("short_factor");
  const int64_t pairs = rope.rotary_dims_of(decoder.head_size) / 2;
  const auto is_factor = [](const Json& item) { return item.is_number() && item > 1e-6 && item < 1e6; };
  if (!factors.is_array() || std::ssize(factors) != pairs || !std::all_of(factors.begin(), factors.end(), is_factor)) {
    throw scaling.invalid("short_factor", fmt::format("a list of {} positive numbers", pairs));
  }
  rope.pair_slowdowns = factors.get<std::vector<double>>();

  const Settings& place = file.has(kOriginalContext) ? file : scaling;
  const auto original = static_cast<double>(place.count(kOriginalContext, decoder.max_context));
  if (original < 2) throw place.invalid(kOriginalContext, "at least 2");
  const double stretch = scaling.positive("factor", decoder.max_context / original);
  rope.attention_factor =
      scaling.positive("attention_factor", std::sqrt(1 + std::log(std::max(stretch, 1.0)) / std::log(original)));
  decoder.limit_context(static_cast<int32_t>(original), kLongropeReason);
}

int64_t rotary_dims(const Settings& place, RopeDialect dialect, int64_t head_size) {
  const double share = place.positive(kPartial);
  if (dialect != RopeDialect::Phi && dialect != RopeDialect::Partial)
    throw place.unsupported(kPartial, "use a model that turns the whole of each head");
  const auto columns = static_cast<int64_t>(static_cast<double>(head_size) * std::min(share, 1.0));
  if (share > 1 || columns == 0 || columns % 2 != 0) {
    throw place.invalid(kPartial, fmt::format("a share that is an even number of a head's {} columns", head_size));
  }
  return columns;
}

// transformers 5 moved `theta_key` and rope_scaling's keys into `parameters`; the old section still overrides it.
Rope read_rope(const Settings& file, const char* theta_key, const Settings& parameters, const Settings& scaling,
               RopeDialect dialect, DecoderConfig& decoder) {
  if (scaling.has("full_attention")) {
    throw scaling.unsupported("full_attention", "give one set of rope parameters for all layers");
  }
  Rope rope;
  rope.theta = scaling.positive("rope_theta", parameters.positive("rope_theta", file.positive(theta_key, rope.theta)));
  if (dialect == RopeDialect::Gemma && scaling.text("rope_type", "") == "proportional") {
    rope.turning_share = scaling.positive(kPartial, 1);
    if (rope.turning_share > 1) throw scaling.invalid(kPartial, "at most 1");
    rope.slowdown = scaling.positive("factor", 1);
    return rope;
  }
  for (const Settings* place : {&file, &parameters, &scaling}) {
    if (!place->has(kPartial)) continue;
    rope.rotary_dims = place->positive(kPartial) == 1 ? 0 : rotary_dims(*place, dialect, decoder.head_size);
  }

  const std::string type_key = scaling.has("rope_type") || !scaling.has("type") ? "rope_type" : "type";
  if (!scaling.has(type_key) && !scaling.has("factor")) return rope;
  const std::string type = scaling.text(type_key);
  if (type == "longrope" || (dialect == RopeDialect::Phi && (type == "su" || type == "yarn"))) {
    read_longrope(file, scaling, decoder, rope);
  } else if (type == "linear" || type == "llama3" || type == "yarn") {
    rope.slowdown = scaling.positive("factor");
    if (type == "llama3") read_llama3(scaling, rope);
    if (type == "yarn" && rope.theta <= 1) throw file.invalid(theta_key, "over 1");
    if (type == "yarn") read_yarn(scaling, decoder.max_context, rope);
  } else if (type != "default") {
    throw scaling.unsupported(type_key,
                              "the rope types are default, linear, llama3, longrope and yarn; if the scaling only "
                              "lengthens the context, remove it from a copy of config.json");
  }
  return rope;
}

}  // namespace

void read_hf_ropes(const Settings& file, RopeDialect dialect, DecoderConfig& decoder) {
  const Settings all = file.section("rope_parameters");
  const bool has_two = dialect == RopeDialect::Gemma;
  const Settings parameters = has_two && all.has("full_attention") ? all.section("full_attention") : all;
  const Settings scaling = file.has("rope_scaling") ? file.section("rope_scaling") : parameters;
  decoder.rope = read_rope(file, "rope_theta", parameters, scaling, dialect, decoder);
  if (!has_two) return;
  const Settings windowed = all.section("sliding_attention");
  decoder.windowed_rope = read_rope(file, "rope_local_base_freq", windowed, windowed, dialect, decoder);
}

}  // namespace hexcast
