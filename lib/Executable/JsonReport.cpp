#include "weft/Executable/Report.h"

#include <nlohmann/json.hpp>

namespace weft {

using Json = nlohmann::ordered_json;

static Json toJson(const std::vector<Port> &ports, const Mesh &mesh) {
  Json all = Json::array();
  for (const Port &port : ports) {
    Json reasons = Json::array();
    for (const Reason &reason : port.reasons)
      reasons.push_back(
          {{"reason", reason.text}, {"location", toString(reason.location)}});
    all.push_back({{"name", port.name},
                   {"type", toString(port.type)},
                   {"sharding", toString(describe(port.sharding, mesh))},
                   {"bytes_per_device", port.localBytes()},
                   {"chosen_by", reasons}});
  }
  return all;
}

static Json memoryOf(const Plan &plan) {
  Json memory = {{"weight_bytes", plan.weightBytes},
                 {"state_bytes", plan.stateBytes},
                 {"batch_bytes", plan.batchBytes},
                 {"result_bytes", plan.resultBytes},
                 {"largest_temporaries", Json::array()}};
  for (const auto &[temporary, count] : plan.largest)
    memory["largest_temporaries"].push_back(
        {{"bytes", temporary.type.bytes()},
         {"count", count},
         {"type", toString(temporary.type)},
         {"activation", temporary.isActivation},
         {"location", toString(temporary.location)}});
  std::vector<int64_t> activations, others;
  for (const Plan::Moment &moment : plan.timeline) {
    activations.push_back(moment.activationBytes);
    others.push_back(moment.otherBytes);
  }
  memory["activation_bytes_by_step"] = activations;
  memory["other_temporary_bytes_by_step"] = others;
  return memory;
}

static Json collectivesOf(const Plan &plan) {
  Json all = Json::array();
  for (const Plan::Collective &entry : plan.collectives) {
    const Step &step = plan.executable->steps[entry.step];
    const auto &work = std::get<CollectiveStep>(step.work);
    all.push_back(
        {{"kind", toString(work.kind)},
         {"axes", toString(describe(work.axes, plan.executable->mesh))},
         {"operand", toString(work.operand)},
         {"count", entry.count},
         {"bytes_sent", entry.bytesSent},
         {"location", toString(step.location)}});
    if (plan.prediction)
      all.back()["predicted_seconds"] = entry.seconds;
  }
  return all;
}

static void addPrediction(Json &report, const Plan &plan,
                          const Prediction &prediction) {
  absl::Status fits = plan.checkFits();
  report["fits"] = fits.ok();
  if (!fits.ok())
    report["help"] = diagnosticsOf(fits)[0].help;
  report["predicted_step_seconds"] = prediction.seconds;
  report["predicted_compute_seconds"] = prediction.computeSeconds;
  report["predicted_collective_seconds"] = prediction.collectiveSeconds;
  report["predicted_utilization"] = prediction.utilization();
  report["flops_per_device"] = prediction.flops;
  report["topology"] = Json::parse(toJson(prediction.topology));
  Json &wiring = report["wiring"] = Json::array();
  for (const Wiring::Piece &piece : prediction.wiring.pieces())
    wiring.push_back(
        {{"axis",
          toString(describe({piece.axis}, plan.executable->mesh).names[0])},
         {"level", prediction.topology.levels[piece.level].name},
         {"size", piece.axis.size},
         {"spacing", piece.spacing}});
}

std::string jsonReport(const Plan &plan) {
  const Executable &executable = *plan.executable;
  Json report = {{"name", executable.name},
                 {"mesh", toString(executable.mesh)},
                 {"compile_seconds", plan.compileSeconds},
                 {"peak_bytes_per_device", plan.summary.peakBytes},
                 {"temporary_bytes", plan.summary.arenaBytes},
                 {"activation_bytes", plan.summary.activationBytes},
                 {"bytes_sent_per_device", plan.summary.bytesSent},
                 {"plain_kernels", plainKernels(executable)}};
  if (plan.parameters > 0)
    report["parameters"] = plan.parameters;
  if (plan.prediction)
    addPrediction(report, plan, *plan.prediction);
  else
    report["target"] = toString(executable.target);
  report["collectives"] = collectivesOf(plan);
  report["inputs"] = toJson(executable.inputs, executable.mesh);
  report["outputs"] = toJson(executable.outputs, executable.mesh);
  report["named_values"] = toJson(executable.namedValues, executable.mesh);
  report["memory"] = memoryOf(plan);
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace weft
