// The code of docs/jax.md.

#include "weft/weft.h"

#include <iostream>

using namespace weft;

static absl::Status run(const std::string &path, const std::string &inputs) {
  WEFT_ASSIGN_OR_RETURN(std::string text, readFile(path));
  WEFT_ASSIGN_OR_RETURN(Executable step, compile(text, path));
  WEFT_ASSIGN_OR_RETURN(NamedTensors arguments, readSafetensors(inputs));
  WEFT_ASSIGN_OR_RETURN(NamedTensors results,
                        runNamed(Context().runtime(), step, arguments));
  for (const auto &[name, value] : results)
    std::cout << name << " " << value.type() << "\n";
  return absl::OkStatus();
}

int main(int argc, char **argv) {
  absl::Status status = argc == 3
                            ? run(argv[1], argv[2])
                            : invalidArgument("usage: from_jax PROGRAM INPUTS");
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
