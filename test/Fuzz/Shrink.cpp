#include "Shrink.h"

#include "weft/Compiler/Driver.h"
#include "weft/Dialect/ControlFlow.h"
#include "weft/Dialect/Program.h"
#include "weft/Support/File.h"
#include "weft/Support/Safetensors.h"
#include "weft/Trace/Context.h"

#include "mlir/IR/Iterators.h"
#include "mlir/Parser/Parser.h"

namespace weft::test {

using namespace ir;
using Module = mlir::OwningOpRef<ModuleOp>;

static absl::StatusOr<Executable> compileText(const std::string &text) {
  return compile(text, "program.mlir",
                 {.uneven = Uneven::Pad, .warnings = Warnings::Ignore});
}

/// Allows rounding, which shows once the ops that make a value whole are cut.
static bool matches(const DeviceTensor &found, const HostTensor &expected) {
  std::map<std::vector<int64_t>, std::vector<double>> firsts;
  for (const DeviceShard &shard : found.shards) {
    std::vector own = Runtime::fetch(found, shard)->toVector<double>();
    if (!own.empty() &&
        firsts.try_emplace(shard.box.start, own).first->second != own)
      return false;
  }
  return std::ranges::equal(
      Runtime::fetch(found)->toVector<double>(), expected.toVector<double>(),
      [](double a, double b) {
        return a == b || std::isnan(b) ||
               std::abs(a - b) <= 1e-4 + 1e-6 * std::abs(b);
      });
}

bool Reproducer::fails() const {
  absl::StatusOr expected = interpret(text, "program.mlir", inputs);
  if (!expected.ok())
    return false;
  absl::StatusOr executable = compileText(text);
  if (!executable.ok())
    return absl::IsInternal(executable.status());
  Runtime &runtime = Context().runtime();
  std::vector<DeviceTensor> placed;
  for (auto [input, port] : llvm::zip(inputs, executable->inputs))
    placed.push_back(
        *runtime.place(input, executable->mesh, port.sharding, port.stages));
  absl::StatusOr found = runtime.run(
      **runtime.load(std::make_shared<Executable>(*executable)), placed);
  return !found.ok() || !llvm::all_of_zip(*found, *expected, matches);
}

static FuncOp functionOf(ModuleOp module) {
  return cast<FuncOp>(module.getBody()->front());
}

static SmallVector<Operation *> opsOf(ModuleOp module) {
  SmallVector<Operation *> ops;
  functionOf(module).getBody().walk([&](Operation *op) {
    if (op->getNumResults() > 0 && !op->getParentOfType<CompositeOp>())
      ops.push_back(op);
  });
  return ops;
}

static void returnOnly(FuncOp function, Value value) {
  function.removeResAttrsAttr();
  function.front().back().setOperands(value);
  function.setFunctionType(mlir::FunctionType::get(
      value.getContext(), function.getArgumentTypes(), value.getType()));
}

/// Replaces the loop by a copy of its body for each slice.
static void unroll(ScanOp scan) {
  Builder b(scan);
  auto length = int64_t(scan.getLength());
  size_t carries = scan.getInits().size();
  Values values(scan.getInits());
  ValueRange stacked = scan->getResults().drop_front(carries);
  std::vector stacks(stacked.size(), Values(length));
  for (int64_t step = 0; step < length; ++step) {
    int64_t i = scan.getReverse() ? length - 1 - step : step;
    for (Value x : scan.getXs()) {
      Shape slice = shapeOf(scan.getBody()->getArgument(values.size()));
      values.push_back(b(x).slice(0, i, 1).reshape(slice));
    }
    mlir::IRMapping mapping;
    values = cloneBody(b, *scan.getBody(), values, mapping);
    for (auto [stack, y, result] :
         llvm::zip(stacks, llvm::drop_begin(values, carries), stacked))
      stack[i] = b(y).reshape(shapeOf(result).with(0, 1));
    values.resize(carries);
  }
  for (auto [stack, result] : llvm::zip(stacks, stacked))
    values.push_back(b.make<ConcatenateOp>(result.getType(), stack, 0));
  scan->replaceAllUsesWith(values);
  scan.erase();
}

namespace {

/// Tries edits on copies, and keeps those after which the program still fails.
class Shrinker {
public:
  explicit Shrinker(Reproducer start)
      : best(std::move(start)),
        module(mlir::parseSourceString<ModuleOp>(best.text, context.get())) {}

  Reproducer run() && {
    // Gradients and per-device regions come apart more easily as plain ops.
    attempt([](ModuleOp copy) { return prepareToInterpret(copy).ok(); });
    attempt([](ModuleOp copy) {
      return bool(copy->removeAttr(attr::Microbatches));
    });
    do
      removeOps();
    while (openLoop());
    return std::move(best);
  }

private:
  void removeOps() {
    for (size_t before = SIZE_MAX;
         std::exchange(before, opsOf(*module).size()) >
         opsOf(*module).size();) {
      stopEarly();
      forEachResult([&](Value value) { return feed(value); });
      forEachResult([&](Value value) { return bypass(value); });
    }
  }

  /// Only values outside loops can be returned or fed.
  bool openLoop() {
    for (auto [i, op] : llvm::enumerate(opsOf(*module)))
      if (auto scan = dyn_cast<ScanOp>(op);
          scan && scan.getLength() > 0 && isa<FuncOp>(op->getParentOp()) &&
          attempt([&](ModuleOp copy) {
            unroll(cast<ScanOp>(opsOf(copy)[i]));
            return true;
          }))
        return true;
    return false;
  }

  bool attempt(llvm::function_ref<bool(ModuleOp)> edit) {
    Module copy = module->clone();
    inputs = best.inputs;
    if (!edit(*copy))
      return false;
    FuncOp function = functionOf(*copy);
    function.getBody().walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>(
        [](Operation *op) {
          if (op->getNumResults() > 0 && op->use_empty())
            op->erase();
        });
    for (unsigned i = function.getNumArguments(); i-- > 0;)
      if (function.getArgument(i).use_empty() &&
          succeeded(function.eraseArgument(i)))
        inputs.erase(inputs.begin() + i);

    Reproducer next{"", std::move(inputs)};
    llvm::raw_string_ostream(next.text) << *copy;
    if (!next.fails())
      return false;
    best = std::move(next);
    module = std::move(copy);
    return true;
  }

  /// Returns only the first value that is wrong.
  void stopEarly() {
    for (auto [i, op] : llvm::enumerate(opsOf(*module)))
      for (unsigned r = 0;
           isa<FuncOp>(op->getParentOp()) && r < op->getNumResults(); ++r)
        if (attempt([&](ModuleOp copy) {
              returnOnly(functionOf(copy), opsOf(copy)[i]->getResult(r));
              return true;
            }))
          return;
  }

  /// From the last op to the first, since an edit also removes earlier ones.
  void forEachResult(llvm::function_ref<bool(Value)> edit) {
    for (size_t fromEnd = 0; fromEnd < opsOf(*module).size(); ++fromEnd)
      for (unsigned r = 0, more = 1; more; ++r)
        attempt([&](ModuleOp copy) {
          SmallVector<Operation *> ops = opsOf(copy);
          Operation *op =
              fromEnd < ops.size() ? ops[ops.size() - 1 - fromEnd] : nullptr;
          more = op && r < op->getNumResults();
          return more && !op->getResult(r).use_empty() &&
                 edit(op->getResult(r));
        });
  }

  /// Makes `value` an argument that holds what it did, and lies as it would.
  bool feed(Value value) {
    auto function = dyn_cast<FuncOp>(value.getDefiningOp()->getParentOp());
    if (!function)
      return false;
    mlir::IRMapping mapping;
    Module probe = cast<ModuleOp>(function->getParentOp()->clone(mapping));
    returnOnly(functionOf(*probe), mapping.lookup(value));
    absl::StatusOr data = interpret(print(*probe), "probe.mlir", inputs);
    absl::StatusOr executable = compileText(print(*probe));
    if (!data.ok() || !executable.ok())
      return false;
    mlir::Builder b(function);
    unsigned index = function.getNumArguments();
    if (failed(function.insertArgument(
            index, value.getType(),
            b.getDictionaryAttr(b.getNamedAttr(
                attr::Sharding,
                toAttribute(function, executable->outputs[0].sharding))),
            value.getLoc())))
      return false;
    value.replaceAllUsesWith(function.getArgument(index));
    inputs.push_back((*data)[0]);
    return true;
  }

  /// Only if no result changes: other values could grow until they round.
  bool bypass(Value value) const {
    ValueRange operands = value.getDefiningOp()->getOperands();
    auto same = llvm::find_if(operands, [&](Value operand) {
      return operand.getType() == value.getType();
    });
    if (same == operands.end())
      return false;
    value.replaceAllUsesWith(*same);
    auto edited = value.getDefiningOp()->getParentOfType<ModuleOp>();
    return !value.getDefiningOp()->getParentOfType<WhileOp>() &&
           interpret(print(edited), "edited.mlir", inputs) ==
               interpret(best.text, "best.mlir", inputs);
  }

  std::unique_ptr<MLIRContext> context = createContext();
  Reproducer best;
  Module module;
  /// Of the copy that is being edited.
  std::vector<HostTensor> inputs;
};

} // namespace

Reproducer Reproducer::shrink() const {
  return fails() ? Shrinker(*this).run() : *this;
}

bool Reproducer::save(const std::string &stem) const {
  std::unique_ptr context = createContext();
  Module module = mlir::parseSourceString<ModuleOp>(text, context.get());
  NamedTensors named;
  for (auto [port, input] :
       llvm::zip(ir::Port::argumentsOf(functionOf(*module)), inputs))
    named[port.name()] = input;
  return writeFile(stem + ".mlir", text).ok() &&
         writeSafetensors(stem + ".safetensors", named).ok();
}

std::vector<std::string> allOpNames() {
  std::unique_ptr context = createContext();
  std::vector<std::string> names;
  for (mlir::RegisteredOperationName op :
       context->getRegisteredOperationsByDialect("weft"))
    names.push_back(op.getStringRef().str());
  return names;
}

} // namespace weft::test
