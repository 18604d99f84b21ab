#include "MinCut.h"

#include "llvm/ADT/STLExtras.h"

namespace weft::ir {
namespace {

/// A flow network. Edge e ^ 1 is the reverse of edge e.
class Network {
public:
  explicit Network(size_t vertices) : edgesOf(vertices) {}

  void connect(unsigned from, unsigned to, int64_t capacity) {
    edgesOf[from].push_back(edges.size());
    edges.push_back({to, capacity});
    edgesOf[to].push_back(edges.size());
    edges.push_back({from, 0});
  }

  /// Sends all that it can. Returns which vertices `from` then still reaches.
  llvm::SmallVector<bool> saturate(unsigned from, unsigned to) {
    do
      reached.assign(edgesOf.size(), false);
    while (augment(from, to, CutNode::Never) > 0);
    return reached;
  }

private:
  struct Edge {
    unsigned to;
    int64_t spare;
  };

  int64_t augment(unsigned from, unsigned to, int64_t most) {
    if (from == to)
      return most;
    reached[from] = true;
    for (unsigned e : edgesOf[from]) {
      if (edges[e].spare == 0 || reached[edges[e].to])
        continue;
      if (int64_t sent =
              augment(edges[e].to, to, std::min(most, edges[e].spare))) {
        edges[e].spare -= sent;
        edges[e ^ 1].spare += sent;
        return sent;
      }
    }
    return 0;
  }

  llvm::SmallVector<Edge> edges;
  llvm::SmallVector<llvm::SmallVector<unsigned, 4>> edgesOf;
  llvm::SmallVector<bool> reached;
};

} // namespace

llvm::SmallVector<unsigned> findMinCut(llvm::ArrayRef<CutNode> nodes) {
  // The flow runs from the users back to node 0, so the cut lies near them.
  auto result = [](unsigned node) { return 2 * node; };
  auto inputs = [](unsigned node) { return 2 * node + 1; };
  unsigned users = 2 * nodes.size();
  Network network(users + 1);
  for (auto [i, node] : llvm::enumerate(nodes)) {
    network.connect(result(i), inputs(i), node.cost);
    for (unsigned operand : node.operands)
      network.connect(inputs(i), result(operand), CutNode::Never);
    if (node.isWanted)
      network.connect(users, result(i), CutNode::Never);
  }
  llvm::SmallVector<bool> reached = network.saturate(users, inputs(0));
  llvm::SmallVector<unsigned> cut;
  for (unsigned i = 0; i < nodes.size(); ++i)
    if (reached[result(i)] && !reached[inputs(i)])
      cut.push_back(i);
  return cut;
}

} // namespace weft::ir
