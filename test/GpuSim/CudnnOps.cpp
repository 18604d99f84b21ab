// Runs a cuDNN graph op by op. It knows nothing of attention, so the result is
// right only if the graph that Weft described is.

#include "Cudnn.h"
#include "Decode.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace gpusim::dnn {
namespace {

using enum Attribute;
using Index = std::array<int64_t, 4>;

Index indexOf(const Node &tensor, Attribute name) {
  return tensor.get<Index>(name);
}
Index sizesOf(const Node &tensor) { return indexOf(tensor, TensorSizes); }
int64_t idOf(const Node &tensor) { return tensor.get<int64_t>(TensorId); }
DataType typeOf(const Node &tensor) {
  return tensor.get<DataType>(TensorDataType);
}
bool isHalf(DataType type) {
  return type == DataType::F16 || type == DataType::BF16;
}
char kindOf(DataType half) { return half == DataType::F16 ? 'h' : 'n'; }
bool isStored(const Node &tensor) {
  return !tensor.isSet(TensorIsVirtual) && !tensor.isSet(TensorIsByValue);
}

template <class Body>
void forEachIndex(const Index &sizes, Body body) {
  Index i;
  for (i[0] = 0; i[0] < sizes[0]; ++i[0])
    for (i[1] = 0; i[1] < sizes[1]; ++i[1])
      for (i[2] = 0; i[2] < sizes[2]; ++i[2])
        for (i[3] = 0; i[3] < sizes[3]; ++i[3])
          body(i);
}

/// An op's tensors.
struct Ports {
  explicit Ports(const Node &op) {
    for (Attribute name : {PointwiseOpX, PointwiseOpB, PointwiseOpT, MatmulOpA,
                           MatmulOpB, ReductionOpX, ReshapeOpX, ConvolutionOpX,
                           ConvolutionOpW, InputGradientOpY, InputGradientOpW,
                           WeightGradientOpY, WeightGradientOpX})
      if (op.has(name))
        operands.push_back(&op.node(name));
    for (Attribute name : {PointwiseOpY, MatmulOpC, ReductionOpY, ReshapeOpY,
                           ConvolutionOpY, InputGradientOpX, WeightGradientOpW})
      if (op.has(name))
        result = &op.node(name);
    if (!result || operands.empty())
      throw Fault("an op lacks an operand or its result");
  }

  std::vector<const Node *> operands;
  const Node *result = nullptr;
};

/// A convolution or a gradient of one, with the sizes of its three tensors.
struct Windows {
  using Pair = std::array<int64_t, 2>;

  static bool describes(const Node &op) {
    return op.kind >= Kind::ConvolutionOp && op.kind <= Kind::InputGradientOp;
  }

  /// Each kind of op has its attributes in one order: alpha, beta, how, w, x,
  /// y.
  explicit Windows(const Node &op) {
    auto nth = [&](int offset) {
      return Attribute(offset + int(op.kind == Kind::ConvolutionOp
                                        ? ConvolutionOpAlpha
                                    : op.kind == Kind::InputGradientOp
                                        ? InputGradientOpAlpha
                                        : WeightGradientOpAlpha));
    };
    const Node &how = op.node(nth(2));
    if (op.get<float>(nth(0)) != 1 || op.get<float>(nth(1)) != 0 ||
        how.get<int64_t>(ConvolutionRank) != 2 ||
        how.get<ConvolutionMode>(ConvolutionMethod) !=
            ConvolutionMode::CrossCorrelation ||
        how.get<DataType>(ConvolutionComputeType) != DataType::F32)
      throw Fault(
          "only plain cross-correlations that sum in f32 are simulated");
    w = sizesOf(op.node(nth(3)));
    x = sizesOf(op.node(nth(4)));
    y = sizesOf(op.node(nth(5)));
    strides = how.get<Pair>(ConvolutionStrides);
    dilations = how.get<Pair>(ConvolutionDilations);
    before = how.get<Pair>(ConvolutionPaddingBefore);
    after = how.get<Pair>(ConvolutionPaddingAfter);
  }

  bool fit() const {
    for (int d : {0, 1})
      if (std::min(before[d], after[d]) < 0 ||
          y[d + 2] != 1 + (x[d + 2] + before[d] + after[d] -
                           (w[d + 2] - 1) * dilations[d] - 1) /
                              strides[d])
        return false;
    return x[0] == y[0] && y[1] == w[0] && x[1] % w[1] == 0 &&
           w[0] % (x[1] / w[1]) == 0;
  }

  /// Calls `body` with the indices into y, x and w of each product.
  template <class Body>
  void forEachTerm(Body body) const {
    int64_t perGroup = w[0] / (x[1] / w[1]);
    forEachIndex(y, [&](const Index &o) {
      forEachIndex({1, w[1], w[2], w[3]}, [&](const Index &k) {
        Index i = {o[0], o[1] / perGroup * w[1] + k[1]};
        for (int d : {0, 1})
          i[d + 2] =
              o[d + 2] * strides[d] + k[d + 2] * dilations[d] - before[d];
        if (std::min(i[2], i[3]) >= 0 && i[2] < x[2] && i[3] < x[3])
          body(o, i, Index{o[1], k[1], k[2], k[3]});
      });
    });
  }

  Index w, x, y;
  Pair strides, dilations, before, after;
};

/// Only the heads may be grouped; another size is kept, or is 1.
bool spreadsTo(const Index &small, const Index &large, int dims = 4) {
  for (int d = 0; d < dims; ++d)
    if (small[d] != large[d] && (d == 1 ? large[d] % small[d] : small[d] - 1))
      return false;
  return true;
}

bool shapesFit(const Node &op, const Ports &ports) {
  Index x = sizesOf(*ports.operands[0]), y = sizesOf(*ports.result);
  if (op.kind == Kind::PointwiseOp)
    return std::ranges::all_of(ports.operands, [&](const Node *operand) {
      return spreadsTo(sizesOf(*operand), y);
    });
  if (op.kind == Kind::ReductionOp)
    return spreadsTo(y, x);
  if (op.kind == Kind::MatmulOp) {
    Index b = sizesOf(*ports.operands.at(1));
    return spreadsTo(x, y, 2) && spreadsTo(b, y, 2) && x[2] == y[2] &&
           x[3] == b[2] && b[3] == y[3];
  }
  // A reshape is a view, and the engines know only that of a transpose.
  Index strides = indexOf(*ports.operands[0], TensorStrides);
  std::swap(x[2], x[3]);
  std::swap(strides[2], strides[3]);
  return x == y && strides == indexOf(*ports.result, TensorStrides);
}

/// The library does not check these, and gives wrong results.
void checkLayout(const Node &tensor, bool isRead) {
  Index sizes = sizesOf(tensor), strides = indexOf(tensor, TensorStrides);
  if (!isStored(tensor))
    return;
  if (isHalf(typeOf(tensor))) {
    if (std::ranges::count(strides, 1) != 1 ||
        std::ranges::any_of(strides, [](int64_t s) { return s > 1 && s % 8; }))
      throw Fault("the rows of a tensor are not 16-byte aligned");
  } else if (isRead && strides != Index{sizes[1] * sizes[2] * sizes[3],
                                        sizes[2] * sizes[3], sizes[3], 1}) {
    throw Fault("statistics that are read must be dense");
  }
}

/// A tensor's values, row-major. An index of a larger tensor finds the element
/// that spreads to it.
struct Values {
  explicit Values(const Index &sizes, float fill = 0)
      : sizes(sizes), all(sizes[0] * sizes[1] * sizes[2] * sizes[3], fill) {}

  float &at(const Index &i, const Index &within) {
    int64_t position = 0;
    for (int d = 0; d < 4; ++d)
      position = position * sizes[d] +
                 (sizes[d] == within[d] ? i[d] : i[d] * sizes[d] / within[d]);
    return all[position];
  }
  float &at(const Index &i) { return at(i, sizes); }

  Index sizes;
  std::vector<float> all;
};

float compute(PointwiseMode mode, const std::array<float, 3> &in) {
  using enum PointwiseMode;
  auto [x, b, t] = in;
  switch (mode) {
  case Add:
    return x + b;
  case Mul:
    return x * b;
  case Div:
    return x / b;
  case Sub:
    return x - b;
  case Exp:
    return std::exp(x);
  case Log:
    return std::log(x);
  case Identity:
    return x;
  case Greater:
    return float(x > b);
  case GreaterOrEqual:
    return float(x >= b);
  case Select:
    return t != 0 ? x : b;
  default:
    throw Fault("an unknown pointwise op");
  }
}

class Interpreter {
public:
  Interpreter(const Node &graph, const Node &pack, int device)
      : ops(graph.at(GraphOps).nodes), device(device) {
    std::vector ids = pack.all<int64_t>(VariantPackIds);
    std::vector pointers = pack.all<const void *>(VariantPackPointers);
    if (ids.size() != pointers.size())
      throw Fault("the pack's ids and pointers differ in number");
    for (const auto &op : ops) {
      Ports ports(*op);
      ports.operands.push_back(ports.result);
      for (const Node *tensor : ports.operands) {
        size_t at = std::ranges::find(ids, idOf(*tensor)) - ids.begin();
        if ((at == ids.size()) != tensor->isSet(TensorIsVirtual))
          throw Fault("the pack must hold just the tensors that are real");
        if (at < ids.size())
          bind(*tensor, pointers[at]);
      }
    }
  }

  /// Call it on a copy, which keeps every value until it ends.
  void run() {
    for (const auto &op : ops) {
      Ports ports(*op);
      std::vector<Values *> in;
      for (const Node *operand : ports.operands)
        in.push_back(&read(*operand));
      write(*ports.result, evaluate(*op, in, sizesOf(*ports.result)));
      // A product that is stored in f32 is summed across blocks.
      simulation().counts.atomics += op->kind == Kind::MatmulOp &&
                                     isStored(*ports.result) &&
                                     typeOf(*ports.result) == DataType::F32;
    }
  }

private:
  void bind(const Node &tensor, const void *pointer) {
    auto address = reinterpret_cast<uint64_t>(pointer);
    if (address % tensor.get<int64_t>(TensorAlignment) != 0)
      throw Fault("a tensor is less aligned than promised");
    if (isStored(tensor))
      addresses[idOf(tensor)] = address;
    else
      values.try_emplace(idOf(tensor), sizesOf(tensor),
                         typeOf(tensor) == DataType::I32
                             ? float(*static_cast<const int32_t *>(pointer))
                             : *static_cast<const float *>(pointer));
  }

  /// Calls `body` with each element's value and its bytes on the GPU.
  template <class Body>
  void forEachStored(const Node &tensor, Values &all, Body body) const {
    Index strides = indexOf(tensor, TensorStrides);
    int64_t width = isHalf(typeOf(tensor)) ? 2 : 4;
    uint64_t start = addresses.at(idOf(tensor));
    forEachIndex(all.sizes, [&](const Index &i) {
      int64_t at = 0;
      for (int d = 0; d < 4; ++d)
        at += i[d] * strides[d];
      body(all.at(i),
           simulation().memory.find(device, start + at * width, width));
    });
  }

  Values &read(const Node &tensor) {
    auto [entry, isNew] = values.try_emplace(idOf(tensor), sizesOf(tensor));
    DataType type = typeOf(tensor);
    if (isNew)
      forEachStored(tensor, entry->second, [&](float &value, Bytes bytes) {
        uint32_t bits = 0;
        std::memcpy(&bits, bytes.read(), bytes.size);
        value = isHalf(type) ? decodeHalf(kindOf(type), bits)
                             : std::bit_cast<float>(bits);
      });
    return entry->second;
  }

  void write(const Node &tensor, Values result) {
    DataType type = typeOf(tensor);
    if (isHalf(type))
      for (float &value : result.all)
        value = decodeHalf(kindOf(type), encodeHalf(kindOf(type), value));
    float error = simulation().fault == "wrong-attention" ? 1.5F : 1;
    if (isStored(tensor))
      forEachStored(tensor, result, [&](float value, Bytes bytes) {
        uint32_t bits = isHalf(type) ? encodeHalf(kindOf(type), value * error)
                                     : std::bit_cast<uint32_t>(value);
        std::memcpy(bytes.write(), &bits, bytes.size);
      });
    values.emplace(idOf(tensor), std::move(result));
  }

  static Values evaluate(const Node &op, const std::vector<Values *> &in,
                         const Index &sizes) {
    if (op.kind == Kind::PointwiseOp)
      return pointwise(op.node(PointwiseOpHow), in, sizes);
    if (op.kind == Kind::ReductionOp)
      return reduce(op.node(ReductionOpHow), *in[0], sizes);
    Values y(sizes);
    if (Windows::describes(op)) {
      Windows(op).forEachTerm(
          [&](const Index &o, const Index &i, const Index &k) {
            if (op.kind == Kind::ConvolutionOp)
              y.at(o) += in[0]->at(i) * in[1]->at(k);
            else if (op.kind == Kind::InputGradientOp)
              y.at(i) += in[0]->at(o) * in[1]->at(k);
            else
              y.at(k) += in[0]->at(o) * in[1]->at(i);
          });
      return y;
    }
    if (op.kind == Kind::ReshapeOp) {
      forEachIndex(sizes, [&](const Index &i) {
        y.at(i) = in[0]->at({i[0], i[1], i[3], i[2]});
      });
      return y;
    }
    int64_t depth = in[0]->sizes[3];
    forEachIndex({sizes[0], sizes[1], sizes[2], depth}, [&](const Index &i) {
      float a = in[0]->at(i, {sizes[0], sizes[1], sizes[2], depth});
      const float *b = &in[1]->at({i[0], i[1], i[3], 0},
                                  {sizes[0], sizes[1], depth, sizes[3]});
      float *row = &y.at({i[0], i[1], i[2], 0});
      for (int64_t n = 0; n < sizes[3]; ++n)
        row[n] += a * b[n];
    });
    return y;
  }

  static Values pointwise(const Node &how, const std::vector<Values *> &in,
                          const Index &sizes) {
    auto mode = how.get<PointwiseMode>(PointwiseOperator);
    int64_t axis =
        mode == PointwiseMode::Index ? how.get<int64_t>(PointwiseAxis) : -1;
    Values y(sizes);
    forEachIndex(sizes, [&](const Index &i) {
      std::array<float, 3> operands = {NAN, NAN, NAN};
      for (size_t n = 0; n < in.size(); ++n)
        operands[n] = in[n]->at(i, sizes);
      y.at(i) = axis >= 0 ? float(i.at(axis)) : compute(mode, operands);
    });
    return y;
  }

  static Values reduce(const Node &how, Values &x, const Index &sizes) {
    bool adds = how.get<ReductionMode>(ReductionOperator) == ReductionMode::Add;
    Values y(sizes, adds ? 0 : -INFINITY);
    forEachIndex(x.sizes, [&](const Index &i) {
      float &total = y.at(i, x.sizes);
      total = adds ? total + x.at(i) : std::max(total, x.at(i));
    });
    return y;
  }

  std::vector<std::shared_ptr<const Node>> ops;
  int device;
  std::map<int64_t, uint64_t> addresses;
  std::map<int64_t, Values> values;
};

} // namespace

void checkGraph(const Node &graph) {
  std::set<int64_t> seen;
  for (const auto &op : graph.at(GraphOps).nodes) {
    if (Windows::describes(*op)) {
      if (!Windows(*op).fit())
        throw Fault("the sizes of a convolution's tensors do not fit");
      continue;
    }
    Ports ports(*op);
    for (const Node *operand : ports.operands)
      if (seen.insert(idOf(*operand)).second) {
        if (operand->isSet(TensorIsVirtual))
          throw Fault("a virtual tensor is read before it is written");
        checkLayout(*operand, /*isRead=*/true);
      }
    if (!seen.insert(idOf(*ports.result)).second)
      throw Fault("a tensor is written after it is read or written");
    checkLayout(*ports.result, /*isRead=*/false);
    if (!shapesFit(*op, ports))
      throw Fault("the sizes of an op's tensors do not fit");
  }
}

std::function<void()> bindGraph(const Node &graph, const Node &pack,
                                int device) {
  return
      [bound = Interpreter(graph, pack, device)] { Interpreter(bound).run(); };
}

} // namespace gpusim::dnn
