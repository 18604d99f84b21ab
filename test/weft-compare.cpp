// For lit: runs a program compiled and in the reference interpreter, on random
// inputs, and fails if they differ. A second file receives the inputs.
// WEFT_TEST_TARGET names the target.

#include "Tensors.h"

#include <iostream>

using namespace weft;
using namespace weft::test;

static bool compare(const std::string &path, const char *inputsPath) {
  std::string text = must(readFile(path));
  Context context = onTarget().context;
  Executable executable = must(compile(
      text, path, {.target = context.options().target, .uneven = Uneven::Pad}));
  std::mt19937 random(0);
  NamedTensors named;
  std::vector<HostTensor> inputs;
  for (const Port &port : executable.inputs) {
    Tensor input =
        randomTensor(random, port.type, -1, isFloat(port.type.dtype) ? 1 : 8);
    inputs.push_back(named[port.name] = must(input.toHost()));
  }
  if (inputsPath && !writeSafetensors(inputsPath, named).ok())
    return false;

  NamedTensors actual = must(runNamed(context.runtime(), executable, named));
  std::vector<HostTensor> expected = must(interpret(text, path, inputs));
  bool same = true;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Port &port = executable.outputs[i];
    auto verdict = isNear(Tensor(actual.at(port.name)), Tensor(expected[i]),
                          byteWidth(port.type.dtype) == 2 ? 1e-2 : 1e-5);
    if (!verdict)
      std::cerr << port.name << ": " << verdict.message() << "\n";
    same &= bool(verdict);
  }
  return same;
}

int main(int argc, char **argv) {
  return argc >= 2 && compare(argv[1], argc > 2 ? argv[2] : nullptr) ? 0 : 1;
}
