#include "KernelChecks.h"

#include "absl/strings/str_format.h"
#include "weft/Executable/Format.h"
#include "weft/Support/Status.h"

namespace weft {

/// Returns what the first difference is, or nothing if there is none.
static absl::StatusOr<std::string> findDifference(Executable program,
                                                  Runtime &runtime) {
  WEFT_ASSIGN_OR_RETURN(auto loaded, runtime.load(std::make_shared<Executable>(
                                         std::move(program))));
  for (int trial = 0; trial < KernelCheck::Trials; ++trial) {
    HostTensor number(TensorType{DType::I32});
    number.values<int32_t>()[0] = trial;
    std::vector<DeviceTensor> inputs;
    WEFT_ASSIGN_OR_RETURN(
        inputs.emplace_back(),
        runtime.place(number, Mesh(), Sharding::replicated(0)));
    WEFT_ASSIGN_OR_RETURN(std::vector outputs, runtime.run(*loaded, inputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(HostTensor output, Runtime::fetch(outputs[i]));
      if (std::vector found = output.toVector<double>();
          found.size() == 3 && found[0] >= 0)
        return absl::StrFormat("element %.0f of output %d is %.6g, where the "
                               "reference gives %.6g",
                               found[0], i, found[1], found[2]);
    }
  }
  return "";
}

static std::string describeInputs(const Executable &program,
                                  const std::string &op) {
  std::string text;
  for (const Step &step : program.steps)
    if (const auto *call = std::get_if<CallStep>(&step.work);
        call && call->name == op && text.empty())
      for (const TensorType &type : call->operands)
        absl::StrAppend(&text, text.empty() ? "" : ", ", toString(type));
  return text;
}

static absl::Status run(const KernelCheck &check, const Executable &executable,
                        Runtime &runtime) {
  WEFT_ASSIGN_OR_RETURN(Executable program, deserialize(check.program));
  program.checks.clear();
  program.hostFunctions = executable.hostFunctions;
  std::string inputs = describeInputs(program, check.op),
              subject = absl::StrCat(executable.target == Target::Cpu
                                         ? "the host function of '"
                                         : "the CUDA kernel of '",
                                     check.op, "'");
  absl::StatusOr difference = findDifference(std::move(program), runtime);
  if (difference.ok() && difference->empty())
    return absl::OkStatus();
  Diagnostic error{.location = check.location};
  if (difference.ok()) {
    error.message = absl::StrCat(subject,
                                 " disagrees with its reference\non "
                                 "made-up inputs of ",
                                 inputs, ",\n", *difference);
    error.help = {
        "mend the kernel; if it only rounds differently, raise the "
        "op's `tolerance`",
        "it sees one device's part, so a mean must divide by the whole size"};
    return toStatus({error});
  }
  // An error that has a place already names the op.
  if (!diagnosticsOf(difference.status())[0].location.file.empty())
    return difference.status();
  error.message = absl::StrCat("checking ", subject, " on ", inputs,
                               " failed: ", difference.status().message());
  if (absl::IsResourceExhausted(difference.status()))
    error.help = {"or check it on smaller shapes, and then turn off the op's "
                  "`checksKernels`"};
  else
    error.help = {"see that it stays within its tensors, and writes every "
                  "element of each output"};
  return toStatus({error}, difference.status().code());
}

absl::Status checkKernels(const Executable &executable, Runtime &scratch) {
  for (const KernelCheck &check : executable.checks)
    WEFT_RETURN_IF_ERROR(run(check, executable, scratch));
  return absl::OkStatus();
}

} // namespace weft
