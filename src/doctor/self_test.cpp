#include "doctor/self_test.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "backend/htp/lower/npu_builder.h"
#include "backend/htp/qnn/qnn_compiler.h"
#include "backend/htp/qnn/qnn_executor.h"
#include "base/error.h"

namespace hexcast::doctor {

void run_small_graph(const htp::Qnn& qnn, const Soc& soc) {
  constexpr int64_t kSide = 32;
  const Shape shape{1, 1, kSide, kSide};
  const htp::Encoding in = htp::Encoding::covering({-1, 1}), out = htp::Encoding::unit();
  htp::NpuBuilder builder;
  builder.enter("doctor");
  const htp::TensorId x = builder.input({.name = "x", .role = "x"}, shape, in);
  const htp::TensorId doubled = builder.apply(htp::QnnOpType::ElementWiseAdd, {x, x}, htp::Encoding::covering({-2, 2}));
  builder.output(builder.apply(htp::QnnOpType::Sigmoid, {doubled}, out), {.name = "y", .role = "y"});
  htp::NpuGraph graph = std::move(builder).finish();
  graph.description.name = "doctor";

  const TemporaryFolder folder;
  const fs::path binary = folder.path() / "doctor.bin";
  CompiledGraph compiled;
  {
    const auto capture = qnn.quiet();
    htp::QnnCompiler compiler(htp::Device(qnn, soc), false, [](std::string_view /*step*/) {});
    compiled = compiler.add(graph);
    compiler.save(binary);
  }
  const auto executor = htp::make_qnn_executor(qnn, soc, [&](const CompiledGraph& wanted) {
    return htp::ContextBinary{wanted.name, std::make_shared<MappedFile>(binary)};
  });

  std::vector<float> values(kSide * kSide), results(values.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
  std::vector<std::byte> input(values.size() * in.bytes()), output(values.size() * out.bytes());
  in.encode(values, input.data());
  executor->execute(compiled, std::array{input.data()}, std::array{output.data()});
  out.decode(output.data(), results);
  for (size_t i = 0; i < values.size(); ++i) {
    const float expected = 1 / (1 + std::exp(-2 * values[i]));
    if (std::abs(results[i] - expected) <= 0.01F) continue;
    throw Error(fmt::format("the small graph gave {:.3f} in place of {:.3f}", results[i], expected),
                "try another --qnn");
  }
}

}  // namespace hexcast::doctor
