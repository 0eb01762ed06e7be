#include "backend/htp/qnn/context_binary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backend/htp/run/port_data.h"
#include "base/error.h"

namespace hexcast::htp {
namespace {

constexpr uint32_t kDetailedVersion = 3;

struct PortType {
  uint32_t code;
  DType dtype;
  bool is_fixed = false;
};

// clang-format off
constexpr auto kPortTypes = std::to_array<PortType>({
    {0x008, DType::I8},       {0x016, DType::I16},       {0x032, DType::I32},       {0x064, DType::I64},
    {0x108, DType::U8},       {0x116, DType::U16},       {0x132, DType::U32},       {0x164, DType::U64},
    {0x216, DType::F16},      {0x232, DType::F32},       {0x508, DType::Bool},
    {0x308, DType::I8, true}, {0x316, DType::I16, true}, {0x332, DType::I32, true},
    {0x408, DType::U8, true}, {0x416, DType::U16, true}, {0x432, DType::U32, true},
});
// clang-format on

std::string text_of(const char* text) { return text == nullptr ? "" : text; }

Error damaged(std::string_view binary, std::string_view how) {
  return {fmt::format("{} is damaged: {}", binary, how), "copy or compile it again"};
}

Port port_of(const abi::Tensor& tensor, std::string_view binary) {
  Port port;
  port.name = port.role = text_of(tensor.name);
  const auto code = static_cast<uint32_t>(tensor.type);
  const auto* type = std::ranges::find(kPortTypes, code, &PortType::code);
  if (type == kPortTypes.end()) {
    throw Error(fmt::format("{} of {} has QNN's type {:#x}, which hexcast does not know", port.name, binary, code),
                "compile the model with inputs and outputs of 8, 16 or 32 bits");
  }
  port.dtype = port_type_name(type->dtype);
  if (port.name.empty() || tensor.rank > kMaxRank || (tensor.rank != 0 && tensor.dims == nullptr)) {
    throw damaged(binary, "an input or an output has no name or no shape");
  }
  port.shape.assign(tensor.dims, tensor.dims + tensor.rank);
  double bytes = bits_of(type->dtype) / 8.0;
  for (const int64_t dim : port.shape) bytes *= static_cast<double>(dim);
  if (bytes == 0 || bytes > kMaxElements) {
    throw damaged(binary, fmt::format("{} has the impossible shape {}", port.name, to_string(port.shape)));
  }
  if (type->is_fixed && tensor.quant.kind == abi::Quant::kPerTensor) {
    port.scale = tensor.quant.per_tensor.scale;
    port.offset = tensor.quant.per_tensor.offset;
    if (!std::isfinite(port.scale) || port.scale < 0) throw damaged(binary, port.name + " has an impossible scale");
  }
  return port;
}

}  // namespace

BinaryRecords::BinaryRecords(const Qnn& qnn, const ContextBinary& binary) {
  const abi::SystemProvider& system = qnn.system();
  abi::Handle handle = nullptr;
  qnn.check(system.create(&handle), "starting its system library");
  reader_ = Owned(handle, system.free);
  const std::span<const std::byte> bytes = binary.data.bytes();
  uint64_t size = 0;
  if (const abi::Status status = system.binary_info(handle, bytes.data(), bytes.size(), &info_, &size);
      status != 0 || info_ == nullptr) {
    throw Error(
        fmt::format("QNN {} cannot read {} as a context binary (error {})", qnn.build(), binary.name, status & 0xffff),
        "if it is cut short or damaged, copy it again; if a newer QNN compiled it, name that one with --qnn");
  }
}

std::span<const abi::BinaryGraph> BinaryRecords::graphs() const {
  const abi::BinaryInfo::Graphs graphs = info_->version >= kDetailedVersion ? info_->newer.graphs : info_->older.graphs;
  return {graphs.first, graphs.first == nullptr ? 0 : graphs.count};
}

BinaryRecords::Needs BinaryRecords::needs() const {
  Needs most;
  for (const abi::BinaryGraph& graph : graphs()) {
    if (graph.version < kDetailedVersion || graph.needs == nullptr) continue;
    if (graph.needs_bytes < offsetof(abi::GraphNeeds, between)) continue;
    most.spill_fill_bytes = std::max(most.spill_fill_bytes, graph.needs->spill_fill_bytes);
    most.vtcm_mb = std::max(most.vtcm_mb, abi::vtcm_in_mb(graph.needs->vtcm));
  }
  return most;
}

BinaryRecords::Chip BinaryRecords::chip() const {
  if (info_->version < kDetailedVersion) return {};
  const abi::BinaryInfo::FromVersion3& newer = info_->newer;
  const bool has_arch = newer.chip != nullptr && newer.chip_bytes >= sizeof(abi::BinaryInfo::Chip);
  return {newer.soc_id, has_arch ? static_cast<int>(newer.chip->arch) : 0};
}

BinaryDescription describe(const Qnn& qnn, const ContextBinary& binary) {
  const auto capture = qnn.quiet();
  const BinaryRecords records(qnn, binary);
  const abi::BinaryInfo& info = records.info();
  if (info.backend_id != abi::kHtpBackendId) {
    throw Error(fmt::format("{} is for QNN's back end {}, not for the NPU", binary.name, info.backend_id),
                "compile it for the HTP back end");
  }
  BinaryDescription description{text_of(info.build), records.chip().soc_id, records.chip().arch};
  for (const abi::BinaryGraph& stored : records.graphs()) {
    CompiledGraph& graph = description.graphs.emplace_back();
    graph.name = text_of(stored.name);
    for (const abi::Tensor& tensor : std::span(stored.inputs, stored.input_count)) {
      graph.inputs.push_back(port_of(tensor, binary.name));
    }
    for (const abi::Tensor& tensor : std::span(stored.outputs, stored.output_count)) {
      graph.outputs.push_back(port_of(tensor, binary.name));
    }
    if (graph.name.empty() || graph.outputs.empty()) throw damaged(binary.name, "a graph has no name or no outputs");
    if (stored.version >= kDetailedVersion && stored.needs != nullptr &&
        stored.needs_bytes >= sizeof(abi::GraphNeeds)) {
      description.shares_weights |= stored.needs->shared_weight_bytes != 0;
    }
  }
  if (description.graphs.empty()) throw damaged(binary.name, "it holds no graph");
  return description;
}

}  // namespace hexcast::htp
