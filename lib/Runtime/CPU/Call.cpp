#include "Call.h"

#include "weft/Support/Status.h"

namespace weft::cpu {

static Routine callHost(const CallStep &call, const HostFunction &function) {
  return {.cost = int64_t(std::min(call.work.bytes + call.work.flops, 0x1p40)),
          .run = [&](const Task &task) {
            auto failure = [&](const char *why) {
              return invalidArgument("the host function of '", call.name,
                                     "' failed: ", why);
            };
            try {
              HostCall tensors(call, task.buffersOf(task.device));
              function(tensors);
              return absl::OkStatus();
            } catch (const std::exception &error) {
              return failure(error.what());
            } catch (...) {
              return failure("it threw an exception");
            }
          }};
}

absl::Status unsuited(const CallStep &call) {
  return invalidArgument(
      "the CPU's kernel for '", call.name, "' does not take ",
      toString(call.operands[0]),
      "\nhelp: the op's hasKernel must be false for what its kernel lacks");
}

absl::StatusOr<Routine> prepareCall(const CallStep &call,
                                    const Machine &machine,
                                    const HostFunctions &functions) {
  static const std::map<std::string, decltype(&prepareArgsort)> Library = {
#define WEFT_ENTRY(Stem, name) {name, prepare##Stem},
#include "Entries.inc"
#undef WEFT_ENTRY
  };
  if (auto entry = Library.find(call.name); entry != Library.end())
    return entry->second(call, machine);
  if (call.name.starts_with("weft."))
    return absl::NotFoundError(
        absl::StrCat("this Weft has no CPU kernel for '", call.name,
                     "'\nhelp: compile the program again"));
  if (auto entry = functions.find(call.name);
      entry != functions.end() && entry->second)
    return callHost(call, entry->second);
  return absl::NotFoundError(absl::StrCat(
      "the host function of '", call.name,
      "' is missing, as no file can hold one\nhelp: put it in "
      "Executable::hostFunctions, or define the op without `cpu`"));
}

Routine forEachRow(const CallStep &call, int threads, int64_t costPerElement,
                   std::function<void(const Task &, int64_t row)> body) {
  const Shape &shape = call.operands[0].shape;
  int64_t rows = shape.elements() / shape[-1],
          pieces = std::min<int64_t>(threads, rows);
  return {pieces, costPerElement * shape.elements(), 0,
          [=, body = std::move(body)](const Task &task) {
            auto [first, end] = shareOf(rows, task.piece, pieces);
            for (int64_t row = first; row < end; ++row)
              body(task, row);
            return absl::OkStatus();
          }};
}

} // namespace weft::cpu
