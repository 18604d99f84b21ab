// A convolution as a matmul for each group, whose windows are found as its
// tiles are filled:
//
//   Form      rows            depth           columns
//   outputs   output pixel    tap, input      output
//   inputs    input pixel     tap, output     input
//   weights   output          output pixel    tap, input
//
// Config.h gives the sizes along each axis, as in `OutputH` and `StrideW`.

struct BlockTask : MatmulTask {
  enum { MakesOutputs, MakesInputs, MakesWeights };

  const Stored *first, *second;

  explicit BlockTask(const Buffers &buffers)
      : MatmulTask(buffers), first(buffers.as<Stored>(0)),
        second(buffers.as<Stored>(1)) {}

  Source<Stored> lhsAt(u32 row, u32 k) const {
    Source<Stored> plain = MatmulTask::lhsAt(row, k);
    if constexpr (Form == MakesOutputs)
      return inputOf(first, firstRow + row, firstDepth + k, plain.isReal);
    else if constexpr (Form == MakesInputs)
      return outputOf(firstRow + row, firstDepth + k, plain.isReal);
    else
      return plain;
  }

  Source<Stored> rhsAt(u32 k, u32 column) const {
    Source<Stored> plain = MatmulTask::rhsAt(k, column);
    if constexpr (Form == MakesWeights)
      return inputOf(second, firstDepth + k, firstColumn + column,
                     plain.isReal);
    if constexpr (Form == MakesInputs) {
      u32 tap = firstDepth + k, output = takeDigit(tap, Outputs);
      plain.at =
          second +
          (i64(batch * Outputs + output) * (KernelH * KernelW) + tap) * Inputs +
          firstColumn + column;
    }
    return plain;
  }

private:
  /// The input that an output pixel reads at a place in its window.
  Source<Stored> inputOf(const Stored *inputs, u32 pixel, u32 place,
                         bool isReal) const {
    u32 channel = takeDigit(place, Inputs), tap = takeDigit(place, KernelW);
    u32 x = takeDigit(pixel, OutputW) * StrideW + tap * DilationW - BeforeW;
    u32 y = takeDigit(pixel, OutputH) * StrideH + place * DilationH - BeforeH;
    u32 at = (((pixel * InputH + y) * InputW + x) * Groups + batch) * Inputs +
             channel;
    return {inputs + at, isReal && x < InputW && y < InputH};
  }

  /// The output that reads an input pixel at a place in its window. A position
  /// before the first wraps around to one past the last.
  Source<Stored> outputOf(u32 pixel, u32 place, bool isReal) const {
    u32 channel = takeDigit(place, Outputs), tap = takeDigit(place, KernelW);
    u32 x = takeDigit(pixel, InputW) + BeforeW - tap * DilationW;
    u32 y = takeDigit(pixel, InputH) + BeforeH - place * DilationH;
    u32 offX = takeDigit(x, StrideW), offY = takeDigit(y, StrideH);
    u32 at =
        (((pixel * OutputH + y) * OutputW + x) * Groups + batch) * Outputs +
        channel;
    return {first + at,
            isReal && offX == 0 && offY == 0 && x < OutputW && y < OutputH};
  }
};
