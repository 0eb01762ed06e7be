#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>

#include "base/process.h"
#include "base/refusal.h"
#include "bundle/bundle.h"
#include "bundle/sample.h"
#include "formats/safetensors.h"

namespace hexcast {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

std::vector<float> logits(const Graph& graph) { return run_reference(graph, std::vector{2, 0, 1}).to_floats(); }

class Format : public testing::Test {
 protected:
  Format() { sample::write(path_); }

  [[nodiscard]] std::string why_refused() const {
    return refusal([&] { Bundle(path_).check_all(); });
  }

  TemporaryFolder temporary_;
  fs::path path_ = temporary_.path() / "a.hexcast";
  fs::path manifest_ = path_ / "manifest.json";
  fs::path weights_ = path_ / "weights.safetensors";
};

TEST_F(Format, TheManifestAndTheTextComeBack) {
  const Bundle bundle(path_);
  EXPECT_EQ(format_manifest({.manifest = bundle.manifest()}), format_manifest({.manifest = sample::manifest()}));
  const CompiledGraph& compiled = bundle.manifest().components[0].targets.at(0).graphs.at(0);
  EXPECT_EQ(compiled.inputs, sample::manifest().components[0].targets[0].graphs[0].inputs);
  EXPECT_EQ(compiled.outputs, sample::manifest().components[0].targets[0].graphs[0].outputs);
  EXPECT_EQ(compiled.cycles, 5'000'000'000U);
  EXPECT_EQ(compiled.microseconds, std::nullopt);
  EXPECT_EQ(bundle.text().tokenizer_json, sample::text().tokenizer_json);
  EXPECT_EQ(bundle.text().chat_template, sample::text().chat_template);
  EXPECT_EQ(bundle.text().special_tokens, sample::text().special_tokens);
  EXPECT_EQ(bundle.text().stop_tokens, sample::text().stop_tokens);
  EXPECT_EQ(bundle.size_of(sample::kBinary), 6U);
  EXPECT_EQ(read_file(bundle.file(sample::kBinary)), "binary");
  EXPECT_THAT(refusal([&] { return bundle.file("other"); }), HasSubstr("lists no other"));
}

TEST_F(Format, TheSameModelGivesTheSameBytesAnywhere) {
  sample::write(temporary_.path() / "b");
  EXPECT_EQ(read_file(manifest_), read_file(temporary_.path() / "b/manifest.json"));
}

TEST_F(Format, EachComponentHasItsOwnFolderAndRecord) {
  Graph doubling;
  const ValueId x = doubling.add_input("x", {3}, DType::F32);
  doubling.add_output("y", doubling.add_node(Op::Add, "sum", {x, x}));
  Manifest manifest = sample::manifest();
  manifest.components.push_back(
      {.name = "vision", .kind = Component::Kind::Network, .recipe = kFp16, .cpu = {.errors = {{"y", 60}}}});
  {
    BundleWriter writer(path_);
    sample::stage(writer);
    fs::create_directory(writer.folder() / "vision");
    write_sizes({doubling}, writer.folder() / "vision");
    writer.commit(manifest, sample::text());
  }
  const Bundle bundle(path_), vision = bundle.open_component(1);
  EXPECT_EQ(logits(bundle.graph()), logits(sample::graph()));
  EXPECT_EQ(vision.component().recipe, kFp16);
  EXPECT_EQ(vision.component().cpu.errors.at(0).snr_db, 60);
  EXPECT_EQ(vision.sizes().at(0).outputs().at(0).name, "y");
  EXPECT_EQ(vision.file("graph.json"), path_ / "vision/graph.json");
  EXPECT_FALSE(vision.has(sample::kBinary));

  ManifestFile file = bundle.contents();
  file.files.erase("vision/graph.json");
  EXPECT_THAT(refusal([&] { parse_manifest(format_manifest(file), manifest_); }), HasSubstr("lacks graph.json"));
}

// Its checksum comes from xxHash itself, by the rule in manifest.h. Never edit it: bundles like it must go on opening.
TEST(FormatOne, StillOpens) {
  const ManifestFile file = parse_manifest(R"({"type": "hexcast-bundle", "format": 1,
"name": "m", "hub_id": "", "family": "llama", "parameters": 9, "quant": "16a8w", "widened": [], "context": 8,
"prefill": 4, "cpu_accuracy": {"kl": 0.5, "top1": 1, "tokens": 7}, "special_tokens": {}, "stop_tokens": [2],
"files": {"graph.json": {"bytes": 0, "xxh3": "2d06800538d394c2"}, "tokenizer.json": {"bytes": 1, "xxh3": "0"},
"ranges.safetensors": {"bytes": 1, "xxh3": "0"}, "weights.safetensors": {"bytes": 1, "xxh3": "0"}},
"targets": [], "checksum": "cb25152ff869541f"})",
                                           "manifest.json");
  EXPECT_EQ(file.manifest.components[0].prefill, 4);
  const TemporaryFolder folder;
  write_file(folder.path() / "empty", "");
  EXPECT_EQ(measure_file(folder.path() / "empty"), file.files.at("graph.json"));
}

TEST_F(Format, TheGraphComputesTheSameWithoutItsUnusedConstants) {
  const Bundle bundle(path_);
  EXPECT_EQ(logits(bundle.graph()), logits(sample::graph()));
  EXPECT_EQ(bundle.graph().nodes().at(1).ranges.at("output").to_floats(), (std::vector<float>{-1, -2, 3, 4}));
  EXPECT_EQ(bundle.graph().values().size(), sample::graph().values().size() - 1);
  EXPECT_FALSE(read_safetensors(weights_).contains("unused"));
}

TEST_F(Format, AGraphMayBeWrittenOverItsOwnFiles) {
  const Graph graph = read_graph(path_);
  write_graph(graph, path_);
  write_weights(graph, weights_);
  EXPECT_EQ(why_refused(), "");
}

TEST_F(Format, LoadingWeightsReplacesOnlyThoseInTheFile) {
  const fs::path file = temporary_.path() / "some.safetensors";
  Graph graph = sample::graph();
  write_safetensors(file, {{"gain", Tensor(DType::F32, {2}, std::vector<float>{4, 6})}});
  load_weights(graph, file);
  std::vector<float> doubled = logits(sample::graph());
  for (float& value : doubled) value *= 2;
  EXPECT_EQ(logits(graph), doubled);

  fs::remove(file);
  write_safetensors(file, {{"gain", Tensor(DType::F32, {1}, std::vector<float>{4})}});
  EXPECT_THAT(refusal([&] { load_weights(graph, file); }), HasSubstr("gain is [1], not [2]"));
  write_safetensors(file, {{"gain", Tensor(DType::I8, {2}, std::vector<int8_t>{4, 6})}});
  EXPECT_THAT(refusal([&] { load_weights(graph, file); }), HasSubstr("lacks gain.scales"));
}

TEST_F(Format, EveryKindOfDamageToEveryFileIsRefusedByName) {
  for (const char* name : {"manifest.json", "graph.json", "ranges.safetensors", "weights.safetensors", "tokenizer.json",
                           "chat_template.jinja", sample::kBinary}) {
    const std::string whole = read_file(path_ / name);
    std::string flipped = whole;
    flipped[whole.size() / 2] ^= 1;
    for (const std::string& content : {flipped, whole.substr(0, whole.size() / 2), whole + "x", std::string()}) {
      write_file(path_ / name, content);
      EXPECT_THAT(why_refused(), HasSubstr(name + std::string(" is damaged")));
    }
    fs::remove(path_ / name);
    EXPECT_THAT(why_refused(), HasSubstr(name + std::string(" is missing")));
    write_file(path_ / name, whole);
  }
  EXPECT_EQ(why_refused(), "");
}

TEST_F(Format, AFileIsCheckedWhenItIsFirstUsed) {
  write_file(weights_, std::string(fs::file_size(weights_), 'x'));
  const Bundle bundle(path_);
  EXPECT_EQ(bundle.text().stop_tokens.size(), 2U);
  EXPECT_THAT(refusal([&] { return bundle.graph(); }), HasSubstr("weights.safetensors is damaged: its checksum"));
}

TEST(MeasureFile, SeesTheLastByteOfALongFile) {
  const TemporaryFolder folder;
  std::string content((size_t{9} << 20) + 1, 'a');
  write_file(folder.path() / "a", content);
  content.back() = 'b';
  write_file(folder.path() / "b", content);
  EXPECT_NE(measure_file(folder.path() / "a"), measure_file(folder.path() / "b"));
}

TEST_F(Format, AManifestSavedOnWindowsStillOpens) {
  std::string text = "\xEF\xBB\xBF";
  for (const char c : read_file(manifest_)) text += c == '\n' ? std::string("\r\n") : std::string(1, c);
  write_file(manifest_, text);
  EXPECT_EQ(why_refused(), "");
}

TEST_F(Format, ANewerFormatIsNotCalledDamage) {
  write_file(manifest_, R"({"type": "hexcast-bundle", "format": 99})");
  EXPECT_THAT(why_refused(), AllOf(HasSubstr("format 99"), HasSubstr("upgrade hexcast")));
}

TEST_F(Format, NonsenseIsRefusedDespiteAGoodChecksum) {
  const auto refuses = [&](const char* what, const std::function<void(ManifestFile&)>& change) {
    ManifestFile file = parse_manifest(read_file(manifest_), manifest_);
    change(file);
    EXPECT_THAT(refusal([&] { parse_manifest(format_manifest(file), manifest_); }), HasSubstr(what));
  };
  refuses("context is 0, but must be an integer from 1", [](ManifestFile& f) { f.manifest.components[0].context = 0; });
  refuses("prefill is 65", [](ManifestFile& f) { f.manifest.components[0].prefill = 65; });
  refuses("cpu_accuracy.kl is missing, but must be a number",
          [](ManifestFile& f) { f.manifest.components[0].cpu.accuracy.kl = std::nan(""); });
  refuses("stop_tokens[0] is -1", [](ManifestFile& f) { f.stop_tokens[0] = -1; });
  refuses("graphs[0].binary is 1", [](ManifestFile& f) { f.manifest.components[0].targets[0].graphs[0].binary = 1; });
  refuses("shape[1] is 1099511627776", [](ManifestFile& f) {
    f.manifest.components[0].targets[0].graphs[0].inputs[0].shape.assign(2, int64_t{1} << 40);
  });
  refuses("unlisted file", [](ManifestFile& f) { f.files.erase(sample::kBinary); });
  refuses("lacks graph.json", [](ManifestFile& f) { f.files.erase("graph.json"); });
  for (const char* name : {"../a", "htp/../../a", "/a", "", "htp/"}) {
    refuses("not a path inside", [&](ManifestFile& f) { f.files[name] = {}; });
  }
}

TEST_F(Format, ALinkMayLeadToTheBundleButNotOutOfIt) {
  fs::create_directory_symlink(path_, temporary_.path() / "link");
  EXPECT_EQ(Bundle(temporary_.path() / "link/").manifest().name, "model");
  fs::rename(path_ / "htp", temporary_.path() / "htp");
  fs::create_directory_symlink("../htp", path_ / "htp");
  EXPECT_THAT(why_refused(), HasSubstr("leaves the bundle"));
}

TEST_F(Format, WhatIsNoBundleIsSaidToBeNone) {
  EXPECT_THAT(refusal([&] { return Bundle(path_ / "absent"); }), HasSubstr("absent: No such file"));
  EXPECT_THAT(refusal([&] { return Bundle(manifest_); }), HasSubstr("Not a directory"));
  EXPECT_THAT(refusal([&] { return Bundle(path_ / "htp"); }), HasSubstr("htp is not a bundle"));
}

TEST_F(Format, AGraphThatMakesNoSenseIsRefusedByItsNode) {
  write_file(path_ / "graph.json", replaced(read_file(path_ / "graph.json"), "RmsNorm", "Unheard"));
  EXPECT_THAT(refusal([&] { read_graph(path_); }), HasSubstr("graph.json is damaged: nodes[1]"));
}

TEST_F(Format, RandomDamageIsAlwaysAnErrorAndNeverACrash) {
  std::mt19937 random(1);
  const auto mutated = [&](std::string text) {
    constexpr std::string_view kReplacements = "0129-.e\"[]{},:x";
    size_t at = 0;
    while (text[at] == ' ' || at == 0) at = random() % text.size();
    text[at] = kReplacements[random() % kReplacements.size()];
    return text;
  };
  const std::string manifest = read_file(manifest_);
  const std::string graph = read_file(path_ / "graph.json");
  int graphs_refused = 0;
  for (int round = 0; round < 400; ++round) {
    const std::string text = mutated(manifest);
    EXPECT_EQ(refusal([&] { parse_manifest(text, manifest_); }).empty(), text == manifest) << text;
    write_file(path_ / "graph.json", mutated(graph));
    graphs_refused += refusal([&] { read_graph(path_); }).empty() ? 0 : 1;
  }
  EXPECT_GT(graphs_refused, 200);
}

}  // namespace
}  // namespace hexcast
