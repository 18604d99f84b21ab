// Checkpoints of arrays, by their paths.

#include "weft/Checkpoint/Checkpoints.h"

#include "Bindings.h"

namespace weft::python {

using Arrays = std::map<std::string, Handle *>;

static Checkpoints::Leaves leavesOf(const Arrays &arrays) {
  Checkpoints::Leaves leaves;
  for (const auto &[path, array] : arrays)
    leaves[path] = array->tensor;
  return leaves;
}

void bindCheckpoints(nb::module_ &module) {
  using namespace nb::literals;
  using Step = std::optional<int64_t>;
  module.def("saved_steps", [](const std::string &folder,
                               const Context &context, const Line &line) {
    return call(line, [&] {
      return Checkpoints(folder, {.context = context}).steps();
    });
  });
  module.def("save",
             [](const std::string &folder, const Arrays &arrays, int64_t step,
                int keep, const Context &context, const Line &line) {
               absl::Status status;
               runReleased(line, [&, leaves = leavesOf(arrays)] {
                 Checkpoints checkpoints(folder, {keep, context});
                 status = checkpoints.save(step, leaves);
                 status.Update(checkpoints.wait());
               });
               check(status);
             });
  module.def(
      "restore",
      [](const std::string &folder, const Arrays &arrays, Step step,
         const std::string &subtree, const Context &context, const Line &line) {
        Restored found = call(line, [&, like = leavesOf(arrays)] {
          return Checkpoints(folder, {.context = context})
              .restore(like, {step, subtree});
        });
        for (const auto &[path, array] : arrays)
          array->tensor = found.tree[path];
      },
      "folder"_a, "arrays"_a, "step"_a.none(), "subtree"_a, "context"_a,
      "line"_a);
}

} // namespace weft::python
