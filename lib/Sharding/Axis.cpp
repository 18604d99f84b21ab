#include "weft/Sharding/Axis.h"

#include <numeric>

namespace weft {

/// The stride of the next digit above `axis`.
static int64_t topOf(const Axis &axis) { return axis.stride * axis.size; }

int64_t sizeOf(const Axes &axes) {
  int64_t size = 1;
  for (const Axis &axis : axes)
    size *= axis.size;
  return size;
}

int64_t positionOf(int64_t device, const Axes &axes) {
  int64_t position = 0;
  for (const Axis &axis : axes)
    position = position * axis.size + device / axis.stride % axis.size;
  return position;
}

int64_t deviceAt(int64_t position, const Axes &axes, int64_t device) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    int64_t digit = device / axis->stride % axis->size;
    device += (position % axis->size - digit) * axis->stride;
    position /= axis->size;
  }
  return device;
}

Axes concat(const Axes &major, const Axes &minor) {
  Axes result;
  for (const Axes *part : {&major, &minor}) {
    for (const Axis &axis : *part) {
      if (axis.size == 1)
        continue;
      if (!result.empty() && result.back().meshAxis == axis.meshAxis &&
          result.back().stride == topOf(axis))
        result.back() = {axis.meshAxis, axis.stride,
                         result.back().size * axis.size};
      else
        result.push_back(axis);
    }
  }
  return result;
}

bool overlap(const Axes &a, const Axes &b) {
  for (const Axis &x : a)
    for (const Axis &y : b)
      if (x.stride % topOf(y) != 0 && y.stride % topOf(x) != 0)
        return true;
  return false;
}

static Axis majorPart(const Axis &axis, int64_t size) {
  return {axis.meshAxis, topOf(axis) / size, size};
}

Axes commonPrefix(const Axes &a, const Axes &b) {
  Axes prefix;
  for (size_t i = 0; i < a.size() && i < b.size(); ++i) {
    if (a[i].meshAxis != b[i].meshAxis || topOf(a[i]) != topOf(b[i]))
      break;
    prefix = concat(prefix, {majorPart(a[i], std::gcd(a[i].size, b[i].size))});
    if (a[i] != b[i])
      break;
  }
  return prefix;
}

bool isPrefix(const Axes &prefix, const Axes &axes) {
  return commonPrefix(prefix, axes) == prefix;
}

Axes dividingPrefix(const Axes &axes, int64_t size) {
  Axes prefix;
  for (const Axis &axis : axes) {
    int64_t shared = std::gcd(axis.size, size);
    prefix = concat(prefix, {majorPart(axis, shared)});
    if (shared != axis.size)
      break;
    size /= shared;
  }
  return prefix;
}

Axes dropPrefix(const Axes &axes, const Axes &prefix) {
  Axes rest;
  int64_t remaining = sizeOf(prefix);
  for (Axis axis : axes) {
    int64_t dropped = std::min(remaining, axis.size);
    remaining /= dropped;
    axis.size /= dropped;
    rest = concat(rest, {axis});
  }
  return rest;
}

Axes freePrefix(const Axes &axes, const Axes &used) {
  Axes prefix;
  for (const Axis &axis : axes) {
    if (overlap({axis}, used))
      break;
    prefix.push_back(axis);
  }
  return prefix;
}

bool contains(const Axes &axes, const Axis &part) {
  return std::ranges::any_of(axes, [&](const Axis &axis) {
    return part.stride % axis.stride == 0 && topOf(axis) % topOf(part) == 0;
  });
}

Axes without(const Axes &axes, const Axes &removed) {
  Axes rest = concat(axes, {});
  for (const Axis &gone : removed) {
    Axes next;
    for (const Axis &axis : rest) {
      if (!overlap({axis}, {gone})) {
        next.push_back(axis);
        continue;
      }
      if (topOf(axis) % topOf(gone) == 0)
        next.push_back(majorPart(axis, topOf(axis) / topOf(gone)));
      if (gone.stride % axis.stride == 0)
        next.push_back({axis.meshAxis, axis.stride, gone.stride / axis.stride});
    }
    rest = concat(next, {});
  }
  return rest;
}

Axes sortedByStride(Axes axes) {
  std::ranges::sort(axes, std::greater(), &Axis::stride);
  return concat(axes, {});
}

} // namespace weft
