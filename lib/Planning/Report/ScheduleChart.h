// Draws when each stage of a pipeline works.

#ifndef WEFT_PLANNING_REPORT_SCHEDULECHART_H
#define WEFT_PLANNING_REPORT_SCHEDULECHART_H

#include "weft/Planning/Plan.h"

namespace weft::report {

/// Both are empty if there is one stage.
std::string scheduleAsText(const Plan &plan);
std::string scheduleAsHtml(const Plan &plan);

} // namespace weft::report

#endif // WEFT_PLANNING_REPORT_SCHEDULECHART_H
