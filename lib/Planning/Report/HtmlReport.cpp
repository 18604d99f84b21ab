// The report as a page, with its pictures as inline SVG and no script.

#include "ScheduleChart.h"
#include "Tables.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "weft/Planning/Report.h"

#include <algorithm>
#include <array>
#include <map>

namespace weft {

using absl::StrAppend;
using absl::StrAppendFormat;
using absl::StrCat;

constexpr const char *Head = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --rule: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h2, summary.title { font-size: 1.15rem; font-weight: 600; margin: 2rem 0 .5rem; }
summary { cursor: pointer; }
.scroll, pre { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid var(--rule); white-space: pre; vertical-align: top; }
td:last-child { white-space: normal; min-width: 12rem; overflow-wrap: anywhere; }
pre { border-left: 4px solid #d1495b; background: #d1495b18; padding: .7rem 1rem; }
svg { max-width: 100%; } svg text { fill: currentColor; font-size: 12px; }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 1em; }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(270px, 1fr)); gap: 1rem; }
figure { margin: 0; padding: .8rem; border: 1px solid var(--rule); border-radius: 6px; font-size: 13px; overflow-wrap: anywhere; }
</style>
)";

static std::string escape(const std::string &text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"},
                                    {"<", "&lt;"},
                                    {">", "&gt;"},
                                    {"\"", "&quot;"},
                                    {"'", "&#39;"}});
}

static std::string bodyOf(const report::Table &table) {
  std::string html = "<div class=scroll><table>\n";
  auto addRow = [&](const std::vector<std::string> &cells, const char *tag) {
    html += "<tr>";
    for (const std::string &cell : cells)
      StrAppend(&html, "<", tag, ">", escape(cell), "</", tag, ">");
    html += "</tr>\n";
  };
  if (!table.header.empty())
    addRow(table.header, "th");
  for (const auto &row : table.rows)
    addRow(row, "td");
  return html + "</table></div>\n";
}

/// A long table starts folded.
static std::string toHtml(const report::Table &table) {
  if (table.rows.empty())
    return "";
  return StrCat("<details", table.rows.size() <= 40 ? " open" : "",
                "><summary class=title>", escape(table.title), "</summary>\n",
                bodyOf(table), "</details>\n");
}

static std::string memoryChart(const Plan &plan) {
  constexpr double Left = 80, Top = 14, Width = 960, Height = 240;
  constexpr std::array Names = {"weights", "state", "batch and results",
                                "gradients and weight copies", "activations"};
  constexpr std::array Colors = {"#3b6ea5", "#7aa6d0", "#999", "#e0a030",
                                 "#4fa37a"};
  const Stage &fullest = plan.executable->stages[plan.fullestStage];
  auto timeline =
      absl::MakeSpan(plan.timeline)
          .subspan(fullest.firstStep, fullest.endStep - fullest.firstStep);
  if (timeline.empty())
    return "";
  // Each column shows the fullest of its steps.
  size_t columns = std::min<size_t>(timeline.size(), 480);
  std::vector<Plan::Moment> moments(columns);
  for (size_t step = 0; step < timeline.size(); ++step) {
    Plan::Moment &shown = moments[step * columns / timeline.size()];
    shown =
        std::ranges::max(shown, timeline[step], {}, [](const Plan::Moment &m) {
          return m.activationBytes + m.otherBytes;
        });
  }
  int64_t limit = plan.prediction
                      ? plan.prediction->topology.chip.memoryBytes -
                            plan.prediction->topology.chip.reservedBytes
                      : 0;
  auto yOf = [&](int64_t bytes) {
    return Top + Height * (1 - double(bytes) /
                                   double(std::max({plan.summary.peakBytes,
                                                    limit, int64_t(1)})));
  };

  std::string svg = "<svg viewBox='0 0 1120 280' role=img aria-label='Memory "
                    "of a device over the step'>\n",
              key;
  for (size_t layer = Names.size(); layer-- > 0;) {
    StrAppendFormat(&svg, "<path fill='%s' d='M%g %g", Colors[layer], Left,
                    yOf(0));
    for (size_t column = 0; column < columns; ++column) {
      std::array bytes = {
          plan.weightBytes, plan.stateBytes, plan.batchBytes + plan.resultBytes,
          moments[column].otherBytes, moments[column].activationBytes};
      StrAppendFormat(
          &svg, "V%.1fH%.1f",
          yOf(std::accumulate(bytes.begin(), bytes.begin() + layer + 1,
                              int64_t(0))),
          Left + Width * double(column + 1) / double(columns));
    }
    StrAppendFormat(&svg, "V%gZ'/>\n", yOf(0));
    key = StrCat("<span class=key style='background:", Colors[layer],
                 "'></span>", Names[layer], key);
  }
  auto addLine = [&](int64_t bytes, const char *color, const char *label,
                     bool isLeft) {
    StrAppendFormat(
        &svg, "<path d='M%g %.1fh%g' stroke='%s' stroke-dasharray='5 4'/>\n",
        Left, yOf(bytes), Width, color);
    for (int line = 0; line < 2; ++line)
      StrAppendFormat(
          &svg, "<text x='%g' y='%.1f' text-anchor='%s'>%s</text>\n",
          isLeft ? Left - 6 : Left + Width + 6, yOf(bytes) + 14 * line - 2,
          isLeft ? "end" : "start", line ? formatBytes(bytes) : label);
  };
  addLine(plan.summary.peakBytes, "currentColor", "allocated", true);
  if (limit > 0)
    addLine(limit, "#d1495b", "available", false);
  StrAppendFormat(&svg,
                  "<text x='%g' y='272' text-anchor='middle'>the program's %d "
                  "steps, in order; a loop's body is shown once</text></svg>\n",
                  Left + Width / 2, timeline.size());
  return StrCat(
      "<h2>Memory ",
      plan.stages.size() > 1 ? StrCat("of stage ", plan.fullestStage, " ") : "",
      "over the step</h2>\n", svg, "<p>", key, "</p>\n");
}

/// Two of the tensor's dimensions, cut into the shards of the first few
/// positions. Each shows the first device that holds it.
static std::string picture(const Port &port) {
  constexpr int64_t MaxShown = 8;
  constexpr double Left = 18, Top = 18, Width = 232, Height = 136;
  std::vector<int> dims;
  for (bool split : {true, false})
    for (int d = port.type.shape.rank() - 1; d >= 0 && dims.size() < 2; --d)
      if (port.sharding.dims[d].empty() != split)
        dims.push_back(d);
  std::ranges::sort(dims);
  dims.insert(dims.begin(), 2 - dims.size(), -1);
  std::array<Axes, 2> axes;
  std::array<int64_t, 2> shown{};
  std::array<std::string, 2> labels;
  for (int side : {0, 1}) {
    axes[side] = dims[side] < 0 ? Axes() : port.sharding.dims[dims[side]];
    shown[side] = std::min(sizeOf(axes[side]), MaxShown);
    if (dims[side] >= 0)
      labels[side] = StrCat(port.type.shape[dims[side]],
                            axes[side].empty()
                                ? ""
                                : StrCat(" in ", sizeOf(axes[side]), " parts"));
  }
  std::string svg = absl::StrFormat(
      "<svg viewBox='0 0 252 156' role=img aria-label='Shards by device'><text "
      "x='%g' y='12' text-anchor='middle'>%s</text>"
      "<text transform='translate(12 %g) rotate(-90)' "
      "text-anchor='middle'>%s</text>\n",
      Left + Width / 2, labels[1], Top + Height / 2, labels[0]);
  double width = Width / double(shown[1]), height = Height / double(shown[0]);
  for (int64_t row = 0; row < shown[0]; ++row)
    for (int64_t column = 0; column < shown[1]; ++column) {
      bool isRest = (row == MaxShown - 1 && sizeOf(axes[0]) > MaxShown) ||
                    (column == MaxShown - 1 && sizeOf(axes[1]) > MaxShown);
      int64_t device = deviceAt(
          column, axes[1], deviceAt(row, axes[0], port.stages.holderOf(0, 0)));
      bool isEmpty =
          port.sharding.boxOf(port.type.shape, device).shape.elements() == 0;
      double x = Left + width * double(column), y = Top + height * double(row);
      StrAppendFormat(
          &svg,
          "<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f' fill='%s'/><text "
          "x='%.1f' y='%.1f' text-anchor='middle'>%s</text>\n",
          x, y, width - 1, height - 1,
          isRest || isEmpty ? "#8882"
                            : absl::StrFormat("hsla(%d,60%%,55%%,.45)",
                                              (210 + device * 47) % 360),
          x + width / 2, y + height / 2 + 4,
          isRest    ? "&hellip;"
          : isEmpty ? "-"
                    : StrCat(device));
    }
  return svg + "</svg>\n";
}

/// Parameters of one type and sharding share a picture.
static std::string parameterCards(const Executable &executable) {
  std::vector<std::vector<const Port *>> groups;
  std::map<std::string, size_t> kinds;
  bool hasParameters =
      std::ranges::count(executable.inputs, Port::Role::Parameter,
                         &Port::role) > 0;
  for (const Port &port : executable.inputs) {
    if (hasParameters && port.role != Port::Role::Parameter)
      continue;
    auto [kind, isNew] = kinds.try_emplace(
        toString(port.type) +
            toString(describe(port.sharding, executable.mesh)) +
            report::whySharded(port) + toString(port.stages),
        groups.size());
    (isNew ? groups.emplace_back() : groups[kind->second]).push_back(&port);
  }
  std::string html =
      StrCat("<h2>How the ", hasParameters ? "parameters" : "arguments",
             " lie</h2>\n<p>Each shard shows the first device that holds "
             "it.</p>\n<div class=cards>\n");
  for (const auto &group : groups) {
    const Port &port = *group[0];
    int64_t copies = executable.mesh.deviceCount() /
                     sizeOf(port.sharding.usedAxes()) /
                     sizeOf(port.stages.axis);
    std::string stages =
        port.stages.parts.empty() ? "" : toString(port.stages) + "<br>";
    StrAppend(&html, "<figure><b>", escape(port.label()), "</b>\n",
              picture(port), "<figcaption>", toString(port.type), " as ",
              escape(toString(describe(port.sharding, executable.mesh))),
              "<br>", stages,
              formatBytes(
                  port.bytesOn(executable.stageOf(port.stages.holderOf(0, 0)))),
              " on a device",
              copies > 1 ? StrCat(", in ", copies, " copies") : "", "<br>",
              escape(report::whySharded(port)));
    if (group.size() > 1) {
      StrAppend(&html, "<details><summary>", group.size() - 1,
                " more like it</summary>");
      for (const Port *other : absl::MakeSpan(group).subspan(1))
        StrAppend(&html, escape(other->name), "<br>");
      html += "</details>";
    }
    html += "</figcaption></figure>\n";
  }
  return html + "</div>\n";
}

std::string htmlReport(const Plan &plan) {
  const Executable &executable = *plan.executable;
  std::string title = "Weft's plan for " + escape(executable.name);
  absl::Status fits = plan.checkFits();
  return StrCat(
      Head, "<title>", title, "</title>\n<h1>", title, "</h1>\n",
      bodyOf(report::overview(plan)),
      fits.ok() ? ""
                : "<pre>" + escape(std::string(fits.message())) + "</pre>\n",
      toHtml(report::stages(plan)), report::scheduleAsHtml(plan),
      memoryChart(plan), bodyOf(report::memory(plan)),
      toHtml(report::largestTemporaries(plan)),
      toHtml(report::collectives(plan)), toHtml(report::assignment(plan)),
      parameterCards(executable),
      toHtml(report::tensors("Named values", executable.namedValues,
                             executable.mesh)),
      toHtml(report::tensors("Arguments", executable.inputs, executable.mesh)),
      toHtml(report::tensors("Results", executable.outputs, executable.mesh)),
      toHtml(report::constants(plan)), "</html>\n");
}

} // namespace weft
