// The stand-in for cuDNN: its handles and descriptors. It has two engines, of
// which the first declines every graph.

#include "Cudnn.h"

#include <algorithm>

using namespace gpusim;
using namespace gpusim::dnn;
using enum Attribute;

namespace {

constexpr int64_t WorkspaceBytes = 1000;

struct Context {
  int device;
  CUstream stream = nullptr;
};

/// Who has an attribute, and what its elements are.
struct Rule {
  Kind owner;
  Type type;
  /// 0 for any number.
  int64_t count = 1;
};

const Rule &ruleFor(Attribute name) {
  auto link = [](Kind owner) { return Rule{owner, Type::Descriptor}; };
  static const std::map<Attribute, Rule> rules = {
      {PointwiseOperator, {Kind::Pointwise, Type::PointwiseMode}},
      {PointwiseComputeType, {Kind::Pointwise, Type::DataType}},
      {PointwiseAxis, {Kind::Pointwise, Type::Int64}},
      {HeuristicMethod, {Kind::Heuristic, Type::HeuristicMode}},
      {HeuristicGraph, link(Kind::Heuristic)},
      {PlanHandle, {Kind::Plan, Type::Handle}},
      {PlanEngineConfig, link(Kind::Plan)},
      {PointwiseOpHow, link(Kind::PointwiseOp)},
      {PointwiseOpX, link(Kind::PointwiseOp)},
      {PointwiseOpB, link(Kind::PointwiseOp)},
      {PointwiseOpT, link(Kind::PointwiseOp)},
      {PointwiseOpY, link(Kind::PointwiseOp)},
      {ConvolutionComputeType, {Kind::Convolution, Type::DataType}},
      {ConvolutionMethod, {Kind::Convolution, Type::ConvolutionMode}},
      {ConvolutionRank, {Kind::Convolution, Type::Int64}},
      {ConvolutionDilations, {Kind::Convolution, Type::Int64, 2}},
      {ConvolutionStrides, {Kind::Convolution, Type::Int64, 2}},
      {ConvolutionPaddingAfter, {Kind::Convolution, Type::Int64, 2}},
      {ConvolutionPaddingBefore, {Kind::Convolution, Type::Int64, 2}},
      {ConvolutionOpAlpha, {Kind::ConvolutionOp, Type::Float}},
      {ConvolutionOpBeta, {Kind::ConvolutionOp, Type::Float}},
      {ConvolutionOpHow, link(Kind::ConvolutionOp)},
      {ConvolutionOpW, link(Kind::ConvolutionOp)},
      {ConvolutionOpX, link(Kind::ConvolutionOp)},
      {ConvolutionOpY, link(Kind::ConvolutionOp)},
      {InputGradientOpAlpha, {Kind::InputGradientOp, Type::Float}},
      {InputGradientOpBeta, {Kind::InputGradientOp, Type::Float}},
      {InputGradientOpHow, link(Kind::InputGradientOp)},
      {InputGradientOpW, link(Kind::InputGradientOp)},
      {InputGradientOpX, link(Kind::InputGradientOp)},
      {InputGradientOpY, link(Kind::InputGradientOp)},
      {WeightGradientOpAlpha, {Kind::WeightGradientOp, Type::Float}},
      {WeightGradientOpBeta, {Kind::WeightGradientOp, Type::Float}},
      {WeightGradientOpHow, link(Kind::WeightGradientOp)},
      {WeightGradientOpW, link(Kind::WeightGradientOp)},
      {WeightGradientOpX, link(Kind::WeightGradientOp)},
      {WeightGradientOpY, link(Kind::WeightGradientOp)},
      {GraphHandle, {Kind::Graph, Type::Handle}},
      {GraphOps, {Kind::Graph, Type::Descriptor, 0}},
      {TensorAlignment, {Kind::Tensor, Type::Int64}},
      {TensorDataType, {Kind::Tensor, Type::DataType}},
      {TensorSizes, {Kind::Tensor, Type::Int64, 4}},
      {TensorStrides, {Kind::Tensor, Type::Int64, 4}},
      {TensorId, {Kind::Tensor, Type::Int64}},
      {TensorIsVirtual, {Kind::Tensor, Type::Bool}},
      {TensorIsByValue, {Kind::Tensor, Type::Bool}},
      {VariantPackIds, {Kind::VariantPack, Type::Int64, 0}},
      {VariantPackPointers, {Kind::VariantPack, Type::Pointer, 0}},
      {VariantPackWorkspace, {Kind::VariantPack, Type::Pointer}},
      {MatmulComputeType, {Kind::Matmul, Type::DataType}},
      {MatmulOpA, link(Kind::MatmulOp)},
      {MatmulOpB, link(Kind::MatmulOp)},
      {MatmulOpC, link(Kind::MatmulOp)},
      {MatmulOpHow, link(Kind::MatmulOp)},
      {ReductionOperator, {Kind::Reduction, Type::ReductionMode}},
      {ReductionComputeType, {Kind::Reduction, Type::DataType}},
      {ReductionOpX, link(Kind::ReductionOp)},
      {ReductionOpY, link(Kind::ReductionOp)},
      {ReductionOpHow, link(Kind::ReductionOp)},
      {ReshapeOpX, link(Kind::ReshapeOp)},
      {ReshapeOpY, link(Kind::ReshapeOp)}};
  if (!rules.contains(name))
    throw Fault("attribute " + std::to_string(int(name)) + " cannot be set");
  return rules.at(name);
}

size_t widthOf(Type type) {
  if (type == Type::Bool)
    return 1;
  return type == Type::Handle || type == Type::Int64 || type == Type::Pointer
             ? 8
             : 4;
}

void expect(bool holds, const char *otherwise) {
  if (!holds)
    throw Fault(otherwise);
}

Node &nodeAt(Descriptor descriptor) { return *static_cast<Node *>(descriptor); }

const Node &finalNode(Descriptor descriptor, Kind kind) {
  expect(nodeAt(descriptor).kind == kind && nodeAt(descriptor).isFinal,
         "a descriptor is of another kind, or not finalized");
  return nodeAt(descriptor);
}

Context &contextOf(Handle handle) {
  auto &context = *static_cast<Context *>(handle);
  expect(context.device == currentDevice(), "the handle's GPU is not current");
  return context;
}

/// A fault in `body` is a misuse of the library.
template <class Body>
Status guarded(Body body) {
  std::lock_guard lock(simulation().mutex);
  try {
    return body();
  } catch (const Fault &fault) {
    return System::complain(Status::BadParam,
                            std::string("cuDNN: ") + fault.what());
  }
}

} // namespace

namespace weft::cudnn {

size_t cudnnGetVersion() {
  return simulation().fault == "old-cudnn" ? 91002 : 91900;
}

const char *cudnnGetErrorString(Status status) {
  return status == Status::BadParam ? "CUDNN_STATUS_BAD_PARAM"
                                    : "CUDNN_STATUS_NOT_SUPPORTED";
}

Status cudnnCreate(Handle *handle) {
  return guarded([&] {
    expect(currentDevice() >= 0, "no GPU is current");
    *handle = new Context{currentDevice()};
    return Status::Success;
  });
}

Status cudnnDestroy(Handle handle) {
  return guarded([&] {
    delete &contextOf(handle);
    return Status::Success;
  });
}

Status cudnnSetStream(Handle handle, CUstream stream) {
  return guarded([&] {
    expect(stream->device == currentDevice(), "the stream is another GPU's");
    contextOf(handle).stream = stream;
    return Status::Success;
  });
}

Status cudnnBackendCreateDescriptor(Kind kind, Descriptor *descriptor) {
  *descriptor = new Node{kind};
  return Status::Success;
}

Status cudnnBackendDestroyDescriptor(Descriptor descriptor) {
  delete &nodeAt(descriptor);
  return Status::Success;
}

Status cudnnBackendSetAttribute(Descriptor descriptor, Attribute name,
                                Type type, int64_t count,
                                const void *elements) {
  return guarded([&] {
    Node &node = nodeAt(descriptor);
    const Rule &rule = ruleFor(name);
    expect(!node.isFinal, "a descriptor is changed after it is finalized");
    expect(rule.owner == node.kind && rule.type == type && count > 0 &&
               (rule.count == 0 || rule.count == count),
           "an attribute has the wrong owner, type or count");
    Node::Setting &setting = node.settings[name] = {type, count};
    if (type != Type::Descriptor)
      setting.bytes.assign(static_cast<const char *>(elements),
                           count * widthOf(type));
    for (int64_t i = 0; type == Type::Descriptor && i < count; ++i) {
      const Node &other = nodeAt(static_cast<const Descriptor *>(elements)[i]);
      expect(other.isFinal, "a descriptor is used before it is finalized");
      setting.nodes.push_back(std::make_shared<Node>(other));
    }
    return Status::Success;
  });
}

Status cudnnBackendGetAttribute(Descriptor descriptor, Attribute name,
                                Type type, int64_t room, int64_t *count,
                                void *elements) {
  return guarded([&] {
    if (name == PlanWorkspaceSize && type == Type::Int64 && room == 1) {
      finalNode(descriptor, Kind::Plan);
      *static_cast<int64_t *>(elements) = WorkspaceBytes;
      return Status::Success;
    }
    expect(name == HeuristicResults && type == Type::Descriptor,
           "an attribute cannot be read");
    const Node &heuristic = finalNode(descriptor, Kind::Heuristic);
    int64_t engines = simulation().fault == "no-algorithm" ? 1 : 2;
    *count = room == 0 ? engines : std::min(room, engines);
    for (int64_t i = 0; i < std::min(room, engines); ++i) {
      Node &config = nodeAt(static_cast<Descriptor *>(elements)[i]);
      expect(config.kind == Kind::EngineConfig, "a result is of another kind");
      config.isFinal = true;
      if (i > 0)
        config.settings[HeuristicGraph] = heuristic.at(HeuristicGraph);
    }
    return Status::Success;
  });
}

Status cudnnBackendFinalize(Descriptor descriptor) {
  return guarded([&] {
    Node &node = nodeAt(descriptor);
    if (node.kind == Kind::Graph) {
      contextOf(node.get<Handle>(GraphHandle));
      checkGraph(node);
      if (const char *folder = std::getenv("GPUSIM_REAL_CUDNN"))
        consultRealLibrary(node, folder);
    } else if (node.kind == Kind::Plan) {
      contextOf(node.get<Handle>(PlanHandle));
      if (!node.node(PlanEngineConfig).has(HeuristicGraph))
        return Status::NotSupported;
    }
    node.isFinal = true;
    return Status::Success;
  });
}

Status cudnnBackendExecute(Handle handle, Descriptor plan, Descriptor pack) {
  return guarded([&] {
    auto [device, stream] = contextOf(handle);
    const Node &made = finalNode(plan, Kind::Plan),
               &bound = finalNode(pack, Kind::VariantPack);
    expect(stream, "the handle has no stream");
    expect(made.get<Handle>(PlanHandle) == handle,
           "the plan is another handle's");
    std::function run = bindGraph(
        made.node(PlanEngineConfig).node(HeuristicGraph), bound, device);
    stream->add([=, workspace = bound.get<uint64_t>(VariantPackWorkspace)] {
      System &s = simulation();
      ++s.cudnnCalls;
      run();
      // The engine's part is its own, so no tensor may lie there.
      std::fill_n(s.memory.find(device, workspace, WorkspaceBytes).write(),
                  WorkspaceBytes, 0xff);
    });
    return Status::Success;
  });
}

} // namespace weft::cudnn
