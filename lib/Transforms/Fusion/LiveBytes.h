// How many bytes are live at each op of a block.

#ifndef WEFT_TRANSFORMS_FUSION_LIVEBYTES_H
#define WEFT_TRANSFORMS_FUSION_LIVEBYTES_H

#include <cstdint>
#include <vector>

namespace weft::ir {

/// A segment tree, so each call takes logarithmic time. Ranges hold both ends.
class LiveBytes {
public:
  explicit LiveBytes(int ops) : size(ops), nodes(4 * size_t(ops)) {}

  void add(int first, int last, int64_t bytes) {
    add(root(), first, last, bytes);
  }
  int64_t most(int first, int last) const { return most(root(), first, last); }

private:
  struct Span {
    int node, first, last;

    Span lower() const { return {2 * node, first, (first + last) / 2}; }
    Span upper() const { return {2 * node + 1, (first + last) / 2 + 1, last}; }
  };
  struct Node {
    /// What is live throughout its span and not throughout its parent's, and
    /// the most at one op, with that but without the parent's.
    int64_t throughout = 0, most = 0;
  };

  Span root() const { return {1, 0, size - 1}; }
  void add(Span span, int first, int last, int64_t bytes);
  int64_t most(Span span, int first, int last) const;

  int size;
  std::vector<Node> nodes;
};

} // namespace weft::ir

#endif // WEFT_TRANSFORMS_FUSION_LIVEBYTES_H
