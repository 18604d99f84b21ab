// The parts of a report that its text and its page share.

#ifndef WEFT_PLANNING_REPORT_TABLES_H
#define WEFT_PLANNING_REPORT_TABLES_H

#include "weft/Planning/Plan.h"

namespace weft::report {

struct Table {
  std::string title;
  /// Empty for a table of labels and values.
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;
};

/// "1.25 ms"
std::string formatSeconds(double seconds);

Table overview(const Plan &plan);
Table memory(const Plan &plan);
Table largestTemporaries(const Plan &plan);
Table collectives(const Plan &plan);
Table tensors(const std::string &title, const std::vector<Port> &ports,
              const Mesh &mesh);
/// It has no rows without a pipeline.
Table stages(const Plan &plan);

/// These two have no rows without a topology.
Table assignment(const Plan &plan);
Table constants(const Plan &plan);

/// The reasons of the split dimensions or, if there are none, of the first.
std::string whySharded(const Port &port);

} // namespace weft::report

#endif // WEFT_PLANNING_REPORT_TABLES_H
