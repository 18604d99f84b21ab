#include "weft/Schedule/StageMap.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft {

StageMap StageMap::on(const Axes &axis, const std::vector<int> &stages,
                      const Shape &shape) {
  if (std::ssize(stages) == sizeOf(axis))
    return {};
  StageMap result{axis};
  for (int stage : stages)
    result.parts.push_back({stage, 0, shape[0]});
  return result;
}

bool StageMap::fits(const Shape &shape, const Sharding &sharding) const {
  if (parts.empty())
    return axis.empty();
  bool cuts = isCut();
  Part last{-1, 0, 0};
  for (const Part &part : parts) {
    if (part.stage < 0 || part.stage >= sizeOf(axis) ||
        (cuts ? part.begin != last.end || part.end <= part.begin
              : part.begin != 0 || part.end != shape[0] ||
                    part.stage <= last.stage))
      return false;
    last = part;
  }
  return last.end == shape[0] && !overlap(axis, sharding.usedAxes()) &&
         (!cuts || sharding.dims[0].empty());
}

std::vector<Holding> StageMap::holdingsOf(const Shape &shape,
                                          const Sharding &sharding,
                                          int64_t device) const {
  Holding whole{sharding.boxOf(shape, device), sharding.localShape(shape)};
  if (parts.empty())
    return {whole};
  std::vector<Holding> holdings;
  for (auto [stage, begin, end] : parts) {
    if (stage != positionOf(device, axis))
      continue;
    Holding &own = holdings.emplace_back(whole);
    if (isCut()) {
      own.box.start[0] = begin;
      own.box.shape = own.box.shape.with(0, end - begin);
      own.shape = own.shape.with(0, end - begin);
    }
  }
  return holdings;
}

int64_t StageMap::holderOf(int64_t row, int64_t near) const {
  int64_t holder = near;
  for (auto [stage, begin, end] : parts) {
    if (row < begin || row >= end)
      continue;
    holder = deviceAt(stage, axis, near);
    if (holder == near)
      break;
  }
  return holder;
}

std::string toString(const StageMap &stages) {
  if (stages.parts.empty())
    return "every stage";
  return (stages.isCut() ? "" : "stage ") +
         absl::StrJoin(stages.parts, ", ",
                       [&](std::string *out, const StageMap::Part &part) {
                         if (stages.isCut())
                           absl::StrAppend(out, part.begin, "-", part.end - 1,
                                           " on stage ");
                         absl::StrAppend(out, part.stage);
                       });
}

} // namespace weft
