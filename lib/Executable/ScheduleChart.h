// Draws when each stage of a pipeline works.

#ifndef WEFT_EXECUTABLE_SCHEDULECHART_H
#define WEFT_EXECUTABLE_SCHEDULECHART_H

#include "weft/Executable/Plan.h"

namespace weft::report {

/// Both are empty if there is one stage.
std::string scheduleAsText(const Plan &plan);
std::string scheduleAsHtml(const Plan &plan);

} // namespace weft::report

#endif // WEFT_EXECUTABLE_SCHEDULECHART_H
