#include "weft/Planning/Ranking.h"

#include "Report/Tables.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include <algorithm>

namespace weft {

using absl::StrCat;
using report::formatSeconds;

Mesh withoutUnitAxes(const Mesh &mesh) {
  std::vector<Mesh::Dimension> axes = mesh.axes();
  std::erase_if(axes, [](const auto &axis) { return axis.size == 1; });
  if (axes.empty() && !mesh.axes().empty())
    axes.push_back(mesh.axes()[0]);
  return Mesh(std::move(axes));
}

std::string toString(const ParallelConfig &layout) {
  std::vector<std::string> extras;
  if (layout.microbatches != 1)
    extras.push_back(StrCat(layout.microbatches, " microbatches"));
  if (layout.remat)
    extras.emplace_back("remat");
  return StrCat(toString(withoutUnitAxes(layout.mesh)),
                extras.empty() ? "" : " with ", absl::StrJoin(extras, " and "));
}

namespace {
/// The parts of a predicted step, in its busiest stage.
struct Shares {
  explicit Shares(const Plan &plan) : compute(plan.prediction->computeSeconds) {
    double seconds = plan.prediction->seconds;
    if (plan.stages.size() > 1)
      idle = seconds *
             std::ranges::min(plan.stages, {}, &Plan::StageLoad::idleShare)
                 .idleShare;
    waiting = std::max(seconds - compute - idle, 0.0);
  }

  double compute, idle = 0, waiting = 0;
};
} // namespace

std::string whyFirst(const Ranking::Entry &first) {
  Shares shares(first.plan);
  auto percent = [&](double seconds) {
    return absl::StrFormat("%.0f%%",
                           100 * seconds / first.plan.prediction->seconds);
  };
  return StrCat("the fastest that fits: ", percent(shares.waiting),
                " waits for collectives",
                shares.idle > 0 ? StrCat(", ", percent(shares.idle),
                                         " idles in the pipeline")
                                : "");
}

std::string whySlower(const Ranking::Entry &entry,
                      const Ranking::Entry &first) {
  Shares own(entry.plan), best(first.plan);
  double lost = entry.plan.prediction->seconds - first.plan.prediction->seconds;
  std::vector<std::pair<double, std::string>> causes = {
      {own.waiting - best.waiting, "waiting for collectives"},
      {own.idle - best.idle, "idling in the pipeline"},
      {own.compute - best.compute, entry.layout.remat && !first.layout.remat
                                       ? "recomputing"
                                       : "computing"}};
  std::ranges::sort(causes, std::greater());
  std::vector<std::string> parts;
  for (const auto &[seconds, cause] : causes)
    if (seconds >= std::max(lost / 4, 0.5e-6))
      parts.push_back(StrCat(formatSeconds(seconds), " more ", cause));
  std::string text =
      parts.empty() || lost < 0.5e-6 ? "as fast" : absl::StrJoin(parts, ", ");

  int64_t bytes = first.plan.summary.peakBytes,
          saved = bytes - entry.plan.summary.peakBytes;
  if (saved * 20 >= bytes)
    absl::StrAppend(&text, "; but holds ", formatBytes(saved), " less");
  return text;
}

static std::string describeOthers(const Ranking &ranking) {
  std::vector<std::string> parts;
  if (ranking.slower > 0)
    parts.push_back(StrCat(ranking.slower, " predicted slower"));
  if (ranking.tooLarge > 0)
    parts.push_back(StrCat(ranking.tooLarge, " too large to fit"));
  if (ranking.refused > 0)
    parts.push_back(StrCat(ranking.refused, " refused"));
  if (parts.empty())
    return "";
  std::string text = StrCat("  not listed: ", absl::StrJoin(parts, ", "), "\n");
  if (!ranking.refusal.ok()) {
    std::string why = diagnosticsOf(ranking.refusal)[0].message;
    absl::StrAppend(&text,
                    "  refused, for one: ", toString(ranking.firstRefused),
                    ": ", why.substr(0, why.find('\n')), "\n");
  }
  return text;
}

std::string
briefReport(const Ranking &ranking,
            const std::function<std::string(const ParallelConfig &)> &name) {
  if (ranking.best.empty())
    return "";
  report::Table table{
      StrCat("the best of ", ranking.candidates, " layouts on ",
             ranking.best[0].plan.prediction->topology.name, ", ",
             ranking.planned, " of them planned in full"),
      {"", "layout", "predicted step", "a device holds", "why"}};
  for (const Ranking::Entry &entry : ranking.best)
    table.rows.push_back({StrCat(table.rows.size() + 1),
                          name ? name(entry.layout) : toString(entry.layout),
                          formatSeconds(entry.plan.prediction->seconds),
                          formatBytes(entry.plan.summary.peakBytes),
                          entry.reason});
  table.rows.insert(table.rows.begin(), table.header);
  std::vector<size_t> widths(table.header.size());
  for (const auto &row : table.rows)
    for (size_t i = 0; i + 1 < row.size(); ++i)
      widths[i] = std::max(widths[i], row[i].size());
  std::string text = table.title + "\n";
  for (const auto &row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i)
      absl::StrAppendFormat(&text, "  %-*s", int(widths[i]), row[i]);
    text += '\n';
  }
  return text + describeOthers(ranking);
}

} // namespace weft
