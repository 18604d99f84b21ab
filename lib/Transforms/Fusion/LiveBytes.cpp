#include "LiveBytes.h"

#include <algorithm>

namespace weft::ir {

void LiveBytes::add(Span span, int first, int last, int64_t bytes) {
  if (last < span.first || span.last < first)
    return;
  Node &node = nodes[span.node];
  if (first <= span.first && span.last <= last) {
    node.throughout += bytes;
    node.most += bytes;
    return;
  }
  add(span.lower(), first, last, bytes);
  add(span.upper(), first, last, bytes);
  node.most = node.throughout + std::max(nodes[span.lower().node].most,
                                         nodes[span.upper().node].most);
}

int64_t LiveBytes::most(Span span, int first, int last) const {
  if (last < span.first || span.last < first)
    return 0;
  const Node &node = nodes[span.node];
  if (first <= span.first && span.last <= last)
    return node.most;
  return node.throughout + std::max(most(span.lower(), first, last),
                                    most(span.upper(), first, last));
}

} // namespace weft::ir
