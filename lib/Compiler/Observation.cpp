#include "Observation.h"

#include "weft/Compiler/Driver.h"
#include "weft/Transforms/Statistics.h"

#include "mlir/Pass/PassInstrumentation.h"

#include <chrono>

namespace weft::ir {
namespace {

class Observation : public mlir::PassInstrumentation {
public:
  explicit Observation(PassObserver observer) : observer(std::move(observer)) {}

private:
  using Clock = std::chrono::steady_clock;

  void runBeforePass(mlir::Pass *, Operation *) override {
    statistics.emplace();
    start = Clock::now();
  }

  void runAfterPass(mlir::Pass *pass, Operation *module) override {
    std::chrono::duration<double> elapsed = Clock::now() - start;
    PassRecord record{pass->getArgument().str(), elapsed.count(),
                      std::move(statistics->counts),
                      [=] { return print(cast<ModuleOp>(module)); }};
    statistics.reset();
    observer(record);
  }

  void runAfterPassFailed(mlir::Pass *, Operation *) override {
    statistics.reset();
  }

  PassObserver observer;
  std::optional<Statistics> statistics;
  Clock::time_point start;
};

} // namespace

void observe(mlir::PassManager &passes, const PassObserver &observer) {
  if (observer)
    passes.addInstrumentation(std::make_unique<Observation>(observer));
}

} // namespace weft::ir
