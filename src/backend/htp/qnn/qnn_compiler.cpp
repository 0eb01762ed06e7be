#include "backend/htp/qnn/qnn_compiler.h"

#include <fmt/format.h>

#include <bit>
#include <deque>

#include "backend/htp/qnn/context_binary.h"
#include "backend/htp/qnn/qnn_tensor.h"
#include "base/error.h"

namespace hexcast::htp {
namespace {

// Hands one graph's tensors and ops to QNN, which copies what it is given.
class GraphWriter {
 public:
  GraphWriter(const Qnn& qnn, abi::Handle handle, const NpuGraph& graph) : qnn_(qnn), handle_(handle), graph_(graph) {}

  abi::Status add_op(const NpuOp& op) {
    std::deque<QnnTensor> held;
    std::vector<abi::Param> params;
    for (const QnnOp::Scalar& scalar : op.scalars) {
      params.emplace_back().name = scalar.name;
      params.back().scalar = {scalar.type, scalar.bits};
    }
    for (const QnnOp::List& list : op.lists) {
      QnnTensor& tensor = held.emplace_back(fmt::format("{}.{}", op.name, list.name), list);
      create(tensor);
      params.push_back({.kind = abi::Param::kTensor, .name = list.name, .tensor = tensor.record});
    }
    const std::vector<abi::Tensor> inputs = records(op.inputs, held);
    const std::vector<abi::Tensor> outputs = records(op.outputs, held);
    return qnn_.call(abi::kAddNode, handle_,
                     {.name = op.name.c_str(),
                      .type = qnn_name(op.type),
                      .param_count = static_cast<uint32_t>(params.size()),
                      .params = params.data(),
                      .input_count = static_cast<uint32_t>(inputs.size()),
                      .inputs = inputs.data(),
                      .output_count = static_cast<uint32_t>(outputs.size()),
                      .outputs = outputs.data()});
  }

 private:
  void create(QnnTensor& tensor) const {
    qnn_.check(qnn_.call(abi::kCreateTensor, handle_, &tensor.record), fmt::format("creating {}", tensor.record.name));
  }

  std::vector<abi::Tensor> records(const std::vector<TensorId>& ids, std::deque<QnnTensor>& held) {
    std::vector<abi::Tensor> result;
    for (const TensorId id : ids) {
      QnnTensor& tensor = held.emplace_back(graph_.tensor(id));
      if (!qnn_ids_.contains(id)) {
        create(tensor);
        qnn_ids_[id] = tensor.record.id;
      }
      tensor.record.id = qnn_ids_[id];
      result.push_back(tensor.record);
    }
    return result;
  }

  const Qnn& qnn_;
  abi::Handle handle_;
  const NpuGraph& graph_;
  std::map<TensorId, uint32_t> qnn_ids_;
};

std::vector<abi::Option> graph_options(const Soc& soc, int32_t schedule) {
  constexpr uint32_t kOptimization = 1, kEffort = 3, kVtcm = 3, kVectorThreads = 6, kFinalizeKey = 7;
  // 0 stands for all that the chip has. Without the option a binary gets four.
  std::vector<abi::Option> options{{kOptimization, 0, kEffort, std::bit_cast<uint32_t>(3.0F)},
                                   {kVtcm, 0, static_cast<uint32_t>(soc.vtcm_mb)},
                                   {kVectorThreads, 0, 0}};
  if (schedule == 0) return options;
  static constexpr const char* kKey = "P";
  const auto key = std::bit_cast<std::array<uint32_t, 2>>(kKey);
  options.push_back(
      {kFinalizeKey, 0, key[0], key[1], static_cast<uint32_t>(abi::Type::I32), 0, static_cast<uint32_t>(schedule)});
  return options;
}

// On a Snapdragon QNN compiles for that chip, whatever it is told, and may know it by a sibling's id.
void check_chip_of(const ContextBinary& binary, const Device& device) {
  const BinaryRecords::Chip made = BinaryRecords(device.qnn(), binary).chip();
  const Soc& wanted = device.soc();
  const bool is_local = local_soc() != nullptr && local_soc()->name == wanted.name;
  if ((made.arch == 0 || made.arch == wanted.arch) && (made.soc_id == 0 || made.soc_id == wanted.qnn_id || is_local))
    return;
  throw Error(fmt::format("QNN compiled for another chip than the {}: for its SoC {}, with Hexagon v{}", wanted.name,
                          made.soc_id, made.arch),
              "compile on an x86-64 machine, with a QNN that knows that chip");
}

}  // namespace

QnnCompiler::QnnCompiler(Device device, bool share_weights, std::function<void(std::string_view)> on_step)
    : device_(std::move(device)), context_(device_.create_context(share_weights)), on_step_(std::move(on_step)) {}

void QnnCompiler::run(const std::string& doing, const std::function<abi::Status()>& step) const {
  on_step_(doing);
  device_.qnn().check(step(), doing);
}

CompiledGraph QnnCompiler::add(const NpuGraph& graph) {
  const Qnn& qnn = device_.qnn();
  CompiledGraph result = graph.description;
  const Options options(graph_options(device_.soc(), graph.schedule));
  abi::Handle handle = nullptr;
  run("creating " + result.name,
      [&] { return qnn.call(abi::kCreateGraph, context_.get(), result.name.c_str(), options.list(), &handle); });

  GraphWriter writer(qnn, handle, graph);
  for (const NpuOp& op : graph.ops) {
    run(fmt::format("adding the op {} ({}) to {}", op.name, qnn_name(op.type), result.name),
        [&] { return writer.add_op(op); });
  }

  const Owned profile = device_.create_profile();
  run("finalizing " + result.name, [&] { return qnn.call(abi::kFinalize, handle, profile.get(), nullptr); });
  for (const abi::Event& event : events_of(qnn, profile)) {
    if (event.type == abi::Event::kCycles && event.value > 0) result.cycles = event.value;
    if (event.type == abi::Event::kMicroseconds && event.value > 0) result.microseconds = event.value;
  }
  return result;
}

void QnnCompiler::save(const fs::path& file) const {
  const Qnn& qnn = device_.qnn();
  uint64_t size = 0;
  run("sizing the context binary", [&] { return qnn.call(abi::kBinarySize, context_.get(), &size); });
  std::string binary(size, '\0');
  run("writing the context binary",
      [&] { return qnn.call(abi::kGetBinary, context_.get(), binary.data(), binary.size(), &size); });
  binary.resize(size);
  write_file(file, binary);
  check_chip_of({file.filename().string(), std::make_shared<const MappedFile>(file)}, device_);
}

}  // namespace hexcast::htp
