#include "StagePrograms.h"

#include "weft/Dialect/ControlFlow.h"

namespace weft::ir {

StagePrograms::StagePrograms(FuncOp function, const OpCosts &costs)
    : costs(costs), route(pipelineOf(function).route), batch(function),
      stages(route.stages), segments(route.segments()) {
  if (ScanOp loop = microbatchLoopOf(function))
    body = loop.getBody();
}

void StagePrograms::provide(Value value, int stage, Value copy) {
  copies[value].emplace_back(stage, Copy{copy});
}

StagePrograms::Copy StagePrograms::find(Value value, int stage) const {
  if (auto known = copies.find(value); known != copies.end())
    for (auto [holder, copy] : known->second)
      if (holder == stage)
        return copy;
  return {};
}

void StagePrograms::add(Operation *op) {
  if (op->hasAttr(attr::MicrobatchLoop))
    addLoop(cast<ScanOp>(op));
  else if (std::optional<int> segment = segmentOf(op))
    copy(op, *segment);
}

void StagePrograms::copy(Operation *op, int segment) {
  int stage = route.stageOf(segment);
  mlir::IRMapping mapping;
  for (Value input : inputsOf(op))
    mapping.map(input, obtainIn(input, segment));
  Operation *made = op->clone(mapping);
  setSegment(made, std::nullopt);
  bool isLooped = op->getBlock() == body;
  (isLooped ? segments[segment].block : blockOf(stage)).push_back(made);
  if (!isLooped)
    stages[stage].order.emplace(++clock, made);
  for (auto [result, own] : llvm::zip(op->getResults(), made->getResults()))
    copies[result].emplace_back(stage, Copy{own, isLooped ? segment : clock});
}

Value StagePrograms::obtainIn(Value value, int segment) {
  int stage = route.stageOf(segment);
  if (Value known = find(value, stage).value)
    return known;
  Operation *op = value.getDefiningOp();
  if (!op && isInLoop(value)) {
    unsigned number = cast<mlir::BlockArgument>(value).getArgNumber();
    obtainIn(body->getParentOp()->getOperand(number), segment);
    stages[stage].origins.push_back(number);
    Value own =
        stages[stage].standIns.addArgument(value.getType(), value.getLoc());
    // A carry changes with each microbatch, so it must be read in its segment.
    if (number < cast<ScanOp>(body->getParentOp()).getInits().size()) {
      mlir::OpBuilder b(value.getContext());
      b.setInsertionPointToEnd(&segments[segment].block);
      own =
          BarrierOp::create(b, value.getLoc(), own.getType(), own).getResult(0);
    }
    copies[value].emplace_back(stage, Copy{own, segment});
  } else if (!copies.contains(value) || isCheaperToRepeat(value, stage)) {
    copy(op, segment);
  } else if (isInLoop(value)) {
    relay(value, segment);
  } else {
    send(value, stage);
  }
  return find(value, stage).value;
}

bool StagePrograms::isCheaperToRepeat(Value value, int stage) const {
  constexpr size_t MaxOps = 200;
  // It stands for what starting any message takes.
  constexpr double MessageBytes = 4096;
  auto sending = [&](Value sent) {
    return copies.contains(sent) && (sent.getDefiningOp() || !isInLoop(sent))
               ? costs.secondsToSend(double(typeOf(sent).bytes()) +
                                     MessageBytes)
               : INFINITY;
  };
  llvm::DenseSet<Value> counted;
  auto repeating = [&](auto &self, Value made) -> double {
    Operation *op = made.getDefiningOp();
    if (!op && isInLoop(made)) {
      auto loop = cast<ScanOp>(body->getParentOp());
      return cast<mlir::BlockArgument>(made).getArgNumber() <
                     loop.getInits().size()
                 ? INFINITY
                 : 0;
    }
    // Two stages could round a sum differently. A stage holds only the parts of
    // an argument that it was given.
    if (!op || isControlFlow(op) || sumsInAnyOrder(op) ||
        counted.size() > MaxOps ||
        (copies.contains(made) && !isInLoop(made) &&
         copies.at(made)[0].second.time == 0))
      return INFINITY;
    double seconds = costs.secondsToRepeat(op);
    for (Value operand : op->getOperands())
      if (!find(operand, stage).value && counted.insert(operand).second)
        seconds += std::min(sending(operand), self(self, operand));
    return seconds;
  };
  return repeating(repeating, value) < sending(value);
}

void StagePrograms::send(Value value, int stage) {
  auto [holder, original] = copies.at(value)[0];
  // It goes as soon as it is made.
  auto insert = [&](int side, auto create) {
    std::multimap<int64_t, Operation *> &order = stages[side].order;
    Builder b(value.getLoc(), value.getContext());
    if (auto next = order.upper_bound(original.time); next != order.end())
      b.setInsertionPoint(next->second);
    else
      b.setInsertionPointToEnd(&blockOf(side));
    return order.emplace(original.time, create(b))->second;
  };
  insert(holder,
         [&](Builder &b) { return SendOp::create(b, original.value, stage); });
  Operation *receive = insert(stage, [&](Builder &b) {
    return ReceiveOp::create(b, value.getType(), holder, batch.of(value));
  });
  copies[value].emplace_back(stage, Copy{receive->getResult(0), original.time});
}

/// Values pass only from one segment to the next, so one that skips stages is
/// handed on by those between. This finds the way with the fewest hops.
void StagePrograms::relay(Value value, int segment) {
  std::vector<int> hops(route.stages, INT_MAX / 2);
  llvm::SmallBitVector receives(segment + 1);
  for (int at = 0; at <= segment; ++at) {
    int &own = hops[route.stageOf(at)];
    if (Copy copy = find(value, route.stageOf(at));
        copy.value && copy.time <= at) {
      own = 0;
    } else if (at > 0 && hops[route.stageOf(at - 1)] + 1 < own) {
      own = hops[route.stageOf(at - 1)] + 1;
      receives.set(at);
    }
  }
  SmallVector<int> way;
  for (int at = segment, stage = route.stageOf(at); at > 0; --at) {
    if (Copy copy = find(value, stage); copy.value && copy.time <= at)
      break;
    if (route.stageOf(at) == stage && receives[at]) {
      way.push_back(at);
      stage = route.stageOf(at - 1);
    }
  }
  Value carried = find(value, route.stageOf(way.back() - 1)).value;
  for (int at : llvm::reverse(way)) {
    segments[at - 1].sent.push_back(carried);
    carried = segments[at].block.addArgument(value.getType(), value.getLoc());
    segments[at].batchDims.push_back(batch.of(value));
    copies[value].emplace_back(route.stageOf(at), Copy{carried, at});
  }
}

void StagePrograms::addLoop(ScanOp loop) {
  std::vector<SmallVector<Operation *>> ops(route.segments());
  for (Operation &op : *body)
    if (std::optional<int> segment = segmentOf(&op))
      ops[*segment].push_back(&op);
  std::vector<SmallVector<unsigned>> yields(route.segments()),
      results(route.stages);
  for (auto [i, yield] : llvm::enumerate(yieldsOf(*body))) {
    int segment = segmentOf(yield.getDefiningOp()).value_or(0);
    segment = isInLoop(yield) ? segment : 0;
    yields[segment].push_back(i);
    results[route.stageOf(segment)].push_back(i);
  }
  for (int segment = 0; segment < route.segments(); ++segment) {
    for (Operation *op : ops[segment])
      copy(op, segment);
    for (unsigned i : yields[segment]) {
      obtainIn(yieldsOf(*body)[i], segment);
      if (i < loop.getInits().size())
        obtainIn(body->getArgument(i), segment);
    }
  }
  ++clock;
  for (int stage = 0; stage < route.stages; ++stage)
    finishLoop(loop, stage, results[stage]);
}

/// Puts the stage's segments into one scan, which makes `results` of `loop`'s.
void StagePrograms::finishLoop(ScanOp loop, int stage,
                               ArrayRef<unsigned> results) {
  Stage &own = stages[stage];
  std::map<unsigned, Value> standIns;
  for (auto [number, standIn] :
       llvm::zip(own.origins, own.standIns.getArguments()))
    standIns[number] = standIn;
  Values inits, xs;
  for (auto [number, standIn] : standIns)
    (number < loop.getInits().size() ? inits : xs)
        .push_back(find(loop->getOperand(number), stage).value);

  Builder b(loop.getLoc(), loop.getContext());
  b.setInsertionPointToEnd(&blockOf(stage));
  ScanOp made =
      buildScan(b, loop.getLength(), false, inits, xs, [&](ValueRange) {
        Values sent;
        for (int at = 0; at <= route.segments(); ++at) {
          if (at == route.segments()) {
            StageTransferOp::create(b, mlir::TypeRange(), sent, at,
                                    ArrayRef<int64_t>());
          } else if (route.stageOf(at) == stage) {
            Segment &segment = segments[at];
            StageTransferOp::create(b, segment.block.getArgumentTypes(), sent,
                                    at, segment.batchDims);
            b.getBlock()->getOperations().splice(b.getBlock()->end(),
                                                 segment.block.getOperations());
            sent = segment.sent;
          }
        }
        return llvm::map_to_vector(results, [&](unsigned i) {
          return find(yieldsOf(*body)[i], stage).value;
        });
      });
  for (auto [standIn, argument] : llvm::zip(llvm::make_second_range(standIns),
                                            made.getBody()->getArguments()))
    standIn.replaceAllUsesWith(argument);
  for (StageTransferOp transfer : made.getOps<StageTransferOp>())
    for (mlir::OpResult result : transfer.getResults())
      segments[transfer.getSegment()]
          .block.getArgument(result.getResultNumber())
          .replaceAllUsesWith(result);
  inheritMicrobatchLoop(made, loop);
  own.order.emplace(clock, made);
  for (auto [i, result] : llvm::zip(results, made.getResults()))
    copies[loop.getResult(i)].emplace_back(stage, Copy{result, clock});
}

} // namespace weft::ir
