// Rabbit order (Arai et al., IPDPS 2016): from the lowest degree up, each node joins the adjacent
// community that gains the most modularity, and the order lists the tree of these joins depth
// first. Communities nest, so it suits every level of cache at once.
#include "cpu/locality.h"

#include <algorithm>
#include <numeric>

namespace fastdiff::cpu {
namespace {

constexpr int32_t kNone = -1;
// Within this many places rows go by length, so that the branch that ends a row is predictable.
constexpr int64_t kWindow = 256;

struct Link {
  int32_t node;
  float edges;
};

class Communities {
 public:
  Communities(const std::vector<Neighbours>& lists, const std::vector<int64_t>& degrees)
      : lists_(lists), nodes_(degrees.size()), links_(degrees.size()) {
    for (size_t u = 0; u < degrees.size(); ++u) {
      nodes_[u].leader = int32_t(u);
      nodes_[u].degree = float(degrees[u]);
    }
    total_degree_ = float(std::accumulate(degrees.begin(), degrees.end(), int64_t{0}));
  }

  // Lets the community that u leads join its best neighbour, if there is any gain.
  void visit(int32_t u) {
    Node& node = nodes_[u];
    node.visited = true;
    count_links(u);
    int32_t best = kNone;
    float best_gain = 0;
    for (const int32_t v : adjacent_) {
      const float gain = nodes_[v].edges - node.degree * nodes_[v].degree / total_degree_;
      if (gain > best_gain) best = v, best_gain = gain;
    }
    const bool needed_later = best != kNone && !nodes_[best].visited;
    if (needed_later) links_[u].reserve(adjacent_.size());
    for (const int32_t v : adjacent_) {
      if (needed_later) links_[u].push_back({v, nodes_[v].edges});
      nodes_[v].edges = 0;
    }
    if (best == kNone) return roots_.push_back(u);
    node.leader = best;
    node.sibling = nodes_[best].child;
    nodes_[best].child = u;
    nodes_[best].degree += node.degree;
  }

  void list_depth_first(int32_t* order) const {
    for (std::vector<int32_t> pending = roots_; !pending.empty();) {
      const int32_t u = *order++ = pending.back();
      pending.pop_back();
      for (int32_t v = nodes_[u].child; v != kNone; v = nodes_[v].sibling) pending.push_back(v);
    }
  }

 private:
  struct Node {
    int32_t leader, child = kNone, sibling = kNone;
    float degree, edges = 0;  // of its community; from the community being visited
    bool visited = false;
  };

  int32_t leader_of(int32_t u) {
    while (nodes_[u].leader != u) u = nodes_[u].leader = nodes_[nodes_[u].leader].leader;
    return u;
  }

  // Lists the communities adjacent to u's, with the number of edges to each.
  void count_links(int32_t u) {
    adjacent_.clear();
    const auto add = [&](int32_t neighbour, float edges) {
      const int32_t v = leader_of(neighbour);
      if (v == u) return;
      if (nodes_[v].edges == 0) adjacent_.push_back(v);
      nodes_[v].edges += edges;
    };
    for (const Neighbours& list : lists_) {
      for (int64_t e = list.offsets[u]; e < list.offsets[u + 1]; ++e) add(list.columns[e], 1);
    }
    for (int32_t v = nodes_[u].child; v != kNone; v = nodes_[v].sibling) {
      for (const Link& link : links_[v]) add(link.node, link.edges);
      links_[v] = std::vector<Link>();
    }
  }

  const std::vector<Neighbours>& lists_;
  std::vector<Node> nodes_;
  std::vector<std::vector<Link>> links_;
  std::vector<int32_t> adjacent_, roots_;
  float total_degree_;
};

}  // namespace

void locality_order(const std::vector<Neighbours>& lists, int64_t num_nodes, int32_t* order) {
  std::vector<int64_t> degrees(num_nodes);
  for (const Neighbours& list : lists) {
    for (int64_t u = 0; u < num_nodes; ++u) degrees[u] += list.offsets[u + 1] - list.offsets[u];
  }
  std::iota(order, order + num_nodes, 0);
  std::stable_sort(order, order + num_nodes,
                   [&](int32_t u, int32_t v) { return degrees[u] < degrees[v]; });
  Communities communities(lists, degrees);
  for (int64_t i = 0; i < num_nodes; ++i) communities.visit(order[i]);
  communities.list_depth_first(order);

  const int64_t* offsets = lists[0].offsets;
  for (int64_t first = 0; first < num_nodes; first += kWindow) {
    std::stable_sort(order + first, order + std::min(num_nodes, first + kWindow),
                     [&](int32_t u, int32_t v) {
                       return offsets[u + 1] - offsets[u] < offsets[v + 1] - offsets[v];
                     });
  }
}

}  // namespace fastdiff::cpu
