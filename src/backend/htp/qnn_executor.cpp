#include "backend/htp/qnn_executor.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>

#include "backend/htp/encoding.h"
#include "base/error.h"
#include "base/process.h"

namespace hexcast::htp {
namespace {

// A context binary in QNN's hands, with its own account of its graphs.
class LoadedBinary {
 public:
  LoadedBinary(const Device& device, const ContextBinary& binary) : name_(binary.name), file_(binary.file) {
    const abi::SystemProvider& system = device.qnn().system();
    abi::Handle handle = nullptr;
    device.qnn().check(system.create(&handle), "starting its system library");
    reader_ = Owned(handle, system.free);
    const abi::BinaryInfo* info = nullptr;
    uint64_t size = 0;
    device.qnn().check(system.binary_info(handle, file_->bytes().data(), file_->bytes().size(), &info, &size),
                       "reading " + name_);
    const abi::BinaryInfo::Graphs graphs =
        info->version >= 3 ? info->graphs_from_version_3 : info->graphs_before_version_3;
    graphs_ = {graphs.first, graphs.count};
    context_ = device.load_context(*file_, name_);
    file_->release(file_->bytes());
  }

  [[nodiscard]] abi::Handle context() const { return context_.get(); }

  [[nodiscard]] const abi::BinaryGraph& graph(std::string_view name) const {
    const auto found = std::ranges::find(graphs_, name, [](const auto& graph) { return std::string_view(graph.name); });
    if (found == graphs_.end()) throw Error(fmt::format("{} has no graph {}", name_, name), "compile the model again");
    return *found;
  }

 private:
  std::string name_;
  std::shared_ptr<const MappedFile> file_;
  Owned reader_;
  std::span<const abi::BinaryGraph> graphs_;
  Owned context_;
};

// The binary's tensors in the binary's order, each tied to the port of its name.
class Binding {
 public:
  Binding(std::span<const abi::Tensor> tensors, const std::vector<Port>& ports, std::string_view graph)
      : tensors_(tensors.begin(), tensors.end()) {
    for (abi::Tensor& tensor : tensors_) {
      const auto port = std::ranges::find(ports, tensor.name, &Port::name);
      if (tensors.size() != ports.size() || port == ports.end() ||
          !std::ranges::equal(port->shape, std::span(tensor.dims, tensor.rank))) {
        throw Error(fmt::format("the manifest and the context binary disagree about {} of {}", tensor.name, graph),
                    "compile the model again");
      }
      tensor.memory_kind = 0;
      tensor.bytes = static_cast<uint32_t>(bytes_of(*port));
      port_of_.push_back(static_cast<size_t>(port - ports.begin()));
    }
  }

  abi::Tensor* bind(std::span<std::byte* const> buffers) {
    for (size_t i = 0; i < tensors_.size(); ++i) tensors_[i].data = buffers[port_of_[i]];
    return tensors_.data();
  }
  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(tensors_.size()); }

 private:
  std::vector<abi::Tensor> tensors_;
  std::vector<size_t> port_of_;
};

class QnnExecutor : public Executor {
 public:
  QnnExecutor(Qnn qnn, const Soc& soc, BinaryFinder find_binary)
      : qnn_(std::move(qnn)), find_binary_(std::move(find_binary)) {
    const OutputCapture capture = qnn_.quiet();
    device_.emplace(qnn_, soc);
  }

  ~QnnExecutor() override {
    const OutputCapture capture = qnn_.quiet();
    binaries_.clear();
    device_.reset();
  }

  void execute(const CompiledGraph& graph, std::span<std::byte* const> inputs,
               std::span<std::byte* const> outputs) override {
    auto found = graphs_.find(graph.name);
    if (found == graphs_.end()) found = graphs_.emplace(graph.name, prepare(graph)).first;
    Prepared& call = found->second;
    const OutputCapture capture = qnn_.quiet();
    qnn_.check(qnn_.call(abi::kExecute, call.handle, call.inputs.bind(inputs), call.inputs.size(),
                         call.outputs.bind(outputs), call.outputs.size(), nullptr, nullptr),
               "running " + graph.name);
  }

 private:
  struct Prepared {
    abi::Handle handle;
    Binding inputs;
    Binding outputs;
  };

  Prepared prepare(const CompiledGraph& graph) {
    const ContextBinary found = find_binary_(graph);
    const OutputCapture capture = qnn_.quiet();
    const LoadedBinary& binary = binaries_.try_emplace(found.name, *device_, found).first->second;
    const abi::BinaryGraph& stored = binary.graph(graph.name);
    Binding inputs({stored.inputs, stored.input_count}, graph.inputs, graph.name);
    Binding outputs({stored.outputs, stored.output_count}, graph.outputs, graph.name);
    abi::Handle handle = nullptr;
    qnn_.check(qnn_.call(abi::kRetrieveGraph, binary.context(), stored.name, &handle), "finding " + graph.name);
    return {handle, std::move(inputs), std::move(outputs)};
  }

  Qnn qnn_;
  BinaryFinder find_binary_;
  std::optional<Device> device_;
  std::map<std::string, LoadedBinary> binaries_;
  std::map<std::string, Prepared> graphs_;
};

}  // namespace

std::unique_ptr<Executor> make_qnn_executor(Qnn qnn, const Soc& soc, BinaryFinder find_binary) {
  return std::make_unique<QnnExecutor>(std::move(qnn), soc, std::move(find_binary));
}

}  // namespace hexcast::htp
