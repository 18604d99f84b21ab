// Which stages of a pipeline hold a tensor. Within a stage, it is split as its
// sharding says.
//
// A stack of seven layers on two stages is {{0, 0, 4}, {1, 4, 7}}.

#ifndef WEFT_SCHEDULE_STAGEMAP_H
#define WEFT_SCHEDULE_STAGEMAP_H

#include "weft/Sharding/Sharding.h"

namespace weft {

/// One buffer of a device.
struct Holding {
  /// The global indices, which start at the origin of the buffer.
  Box box;
  /// With its padding.
  Shape shape;
};

struct StageMap {
  /// A stage has the indices from `begin` to `end` of the first dimension. A
  /// scalar counts as having one.
  struct Part {
    int stage = 0;
    int64_t begin = 0, end = 0;

    bool operator==(const Part &) const = default;
  };

  /// The whole tensor, on some of the stages along `axis`.
  static StageMap on(const Axes &axis, const std::vector<int> &stages,
                     const Shape &shape);

  /// Whether the parts are runs that follow one another, not copies.
  bool isCut() const { return !parts.empty() && parts.back().begin > 0; }

  /// Whether the parts are in order and cover the tensor. One that is cut must
  /// not also be split along its first dimension.
  bool fits(const Shape &shape, const Sharding &sharding) const;

  /// In the order of the parts.
  std::vector<Holding> holdingsOf(const Shape &shape, const Sharding &sharding,
                                  int64_t device) const;

  /// A device that has index `row` of the first dimension, and differs from
  /// `near` at most in its stage.
  int64_t holderOf(int64_t row, int64_t near) const;

  bool operator==(const StageMap &) const = default;

  /// Both are empty if every stage has all of it.
  Axes axis;
  std::vector<Part> parts;
};

/// "every stage", "stage 0, 3" or "0-3 on stage 0, 4-6 on stage 1".
std::string toString(const StageMap &stages);

} // namespace weft

#endif // WEFT_SCHEDULE_STAGEMAP_H
