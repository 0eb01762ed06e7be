// Stands in for libQnnHtp.so: it passes every call to the real library in REAL_QNN, but for the faults that the
// environment asks for.
#include <dlfcn.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

#include "backend/htp/qnn_abi.h"

namespace {

namespace qnn = hexcast::htp::abi;

constexpr qnn::Status kInvalidOp = 6005, kRestarted = 1007;

const qnn::Provider* real = nullptr;
qnn::Provider ours;
bool in_trial = false;

template <class... Arguments>
qnn::Status forward(qnn::Call<Arguments...> call, auto... arguments) {
  return reinterpret_cast<qnn::Status (*)(Arguments...)>(real->calls[call.slot])(arguments...);
}

template <class... Arguments>
void replace(qnn::Call<Arguments...> call, qnn::Status (*function)(Arguments...)) {
  ours.calls[call.slot] = reinterpret_cast<void*>(function);
}

bool asked(const char* variable, std::string_view value) {
  const char* set = std::getenv(variable);
  return set != nullptr && set == value;
}

qnn::Status build_id(const char** id) {
  *id = std::getenv("FAULT_BUILD");
  return *id != nullptr ? 0 : forward(qnn::kBuildId, id);
}

qnn::Status create_graph(qnn::Handle context, const char* name, qnn::Configs configs, qnn::Handle* graph) {
  in_trial = std::string_view(name).starts_with("trial_");
  return forward(qnn::kCreateGraph, context, name, configs, graph);
}

qnn::Status add_node(qnn::Handle graph, qnn::Op op) {
  if (asked("FAULT_CRASH", op.type)) std::raise(SIGSEGV);
  if (asked("FAULT_REJECT", op.type)) return kInvalidOp;
  return forward(qnn::kAddNode, graph, op);
}

qnn::Status finalize(qnn::Handle graph, qnn::Handle profile, qnn::Handle signal) {
  if (asked("FAULT_CRASH", "finalize") && !in_trial) std::abort();
  return forward(qnn::kFinalize, graph, profile, signal);
}

qnn::Status execute(qnn::Handle graph, const qnn::Tensor* inputs, uint32_t input_count, qnn::Tensor* outputs,
                    uint32_t output_count, qnn::Handle profile, qnn::Handle signal) {
  if (asked("FAULT_REJECT", "execute")) return kRestarted;
  return forward(qnn::kExecute, graph, inputs, input_count, outputs, output_count, profile, signal);
}

}  // namespace

extern "C" qnn::Status QnnInterface_getProviders(const qnn::Provider* const** list, uint32_t* count) {
  void* library = ::dlopen(std::getenv("REAL_QNN"), RTLD_NOW);
  reinterpret_cast<decltype(&QnnInterface_getProviders)>(::dlsym(library, __func__))(list, count);
  real = **list;
  ours = *real;
  replace(qnn::kBuildId, build_id);
  replace(qnn::kCreateGraph, create_graph);
  replace(qnn::kAddNode, add_node);
  replace(qnn::kFinalize, finalize);
  replace(qnn::kExecute, execute);
  static const qnn::Provider* const provider = &ours;
  *list = &provider;
  *count = 1;
  return 0;
}
