// Where an attention's tensors are among its step's buffers.

#ifndef WEFT_EXECUTABLE_ATTENTIONSLOTS_H
#define WEFT_EXECUTABLE_ATTENTIONSLOTS_H

#include "weft/Executable/Step.h"

namespace weft {

/// Positions among the step's operands followed by its results; -1 for what
/// the step lacks. The order is that of the op. Those of q, k and v that have a
/// pitch share one buffer, which is listed once, where the first of them would
/// be. So do those of dq, dk and dv.
struct AttentionSlots {
  /// A tensor of [batch, tokens, heads, size]. Its `pitch` is never 0.
  struct Place {
    int buffer = -1;
    int64_t first = 0, pitch = 0;
  };

  explicit AttentionSlots(const AttentionStep &step) {
    int shared = -1;
    auto take = [&](bool exists, int count = 1) {
      return exists ? (end += count) - count : -1;
    };
    auto place = [&](int64_t heads, AttentionStep::Columns at = {}) -> Place {
      if (at.pitch == 0)
        return {end++, 0, heads * step.headSize};
      shared = shared < 0 ? end++ : shared;
      return {shared, at.first, at.pitch};
    };
    q = place(step.heads, step.q);
    k = place(step.keyHeads, step.k);
    v = place(step.keyHeads, step.v);
    if (step.gradient) {
      dOut = place(step.heads);
      lse = end++;
      out = step.sumsRows ? place(step.heads) : Place();
      delta = take(!step.sumsRows);
    }
    bias = take(step.biasBatch > 0);
    segments = take(step.segments, 2);
    seeds = take(step.dropout > 0);
    offsets = take(step.offsets);

    results = end;
    shared = -1;
    if (step.gradient) {
      dq = place(step.heads, step.dq);
      dk = place(step.keyHeads, step.dk);
      dv = place(step.keyHeads, step.dv);
      dBias = take(step.biasGradient);
    } else {
      out = place(step.heads);
      lse = end++;
    }
  }

  Place q, k, v, out, dOut, dq, dk, dv;
  /// The keys' segments follow the queries'.
  int lse = -1, delta = -1, bias = -1, segments = -1, seeds = -1, offsets = -1,
      dBias = -1;
  /// The first result, and the position after the last. Scratch follows.
  int results = 0, end = 0;
};

} // namespace weft

#endif // WEFT_EXECUTABLE_ATTENTIONSLOTS_H
