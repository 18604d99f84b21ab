// Plans, and their reports.

#include "Bindings.h"
#include "weft/Planning/Report.h"

namespace weft::python {

void bindPlans(nb::module_ &module) {
  nb::class_<Plan>(module, "Plan")
      .def("brief", [](const Plan &plan) { return briefReport(plan); })
      .def("text", textReport)
      .def("json", jsonReport)
      .def("html", htmlReport)
      .def("explain",
           [](const Plan &plan, const std::string &path) {
             return check(plan.explain(path));
           })
      .def("save", [](const Plan &plan, const std::string &file) {
        check(writeReport(file, plan));
      });
}

} // namespace weft::python
