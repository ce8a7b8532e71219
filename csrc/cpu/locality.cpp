// Rabbit order (Arai et al., IPDPS 2016): from the lowest degree up, each node joins the adjacent
// community that gains the most modularity, and the order lists the tree of these joins depth
// first. Communities nest, so it suits every level of cache at once. An early join cannot be
// undone, so each node then moves to where most of its neighbours ended up, which saves a tenth of
// the cache misses on a citation graph.
#include "cpu/locality.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace fastdiff::cpu {
namespace {

constexpr int32_t kNone = -1;
// Within this many places rows go by length, so that the branch that ends a row is predictable.
constexpr int64_t kWindow = 256;
// Neighbours are counted in stretches of this many places: a part of what the second level holds.
constexpr int32_t kStretch = 1024;
constexpr int kMoves = 2;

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

// Sorts the nodes by the mean place of their neighbours in the stretch that has most of them.
void move_to_neighbours(const std::vector<Neighbours>& lists, int64_t num_nodes, int32_t* order) {
  struct Tally {
    int64_t count, places;
  };
  std::vector<Tally> tallies(num_nodes / kStretch + 3);  // with an empty one at each end
  std::vector<int32_t> places(num_nodes), around;
  std::vector<std::pair<int32_t, int32_t>> moves(num_nodes);  // a new place and its node
  for (int32_t place = 0; place < num_nodes; ++place) places[order[place]] = place;
  const auto tally = [&](int32_t place) { return &tallies[place / kStretch + 1]; };
  for (int64_t u = 0; u < num_nodes; ++u) {
    around.assign(1, places[u]);
    for (const Neighbours& list : lists) {
      for (int64_t e = list.offsets[u]; e < list.offsets[u + 1]; ++e) {
        around.push_back(places[list.columns[e]]);
      }
    }
    for (const int32_t place : around) ++tally(place)->count, tally(place)->places += place;
    const Tally* best = tally(places[u]);
    int64_t most = 0;
    for (const int32_t place : around) {
      const Tally* here = tally(place);
      const int64_t votes = here[-1].count + 2 * here->count + here[1].count;
      if (votes > most) best = here, most = votes;
    }
    moves[places[u]] = {int32_t(best->places / best->count), int32_t(u)};
    for (const int32_t place : around) *tally(place) = {};
  }
  std::stable_sort(moves.begin(), moves.end(), [](auto a, auto b) { return a.first < b.first; });
  for (int64_t place = 0; place < num_nodes; ++place) order[place] = moves[place].second;
}

}  // namespace

void locality_order(const std::vector<Neighbours>& lists, int64_t num_nodes, int32_t* order) {
  std::vector<int64_t> degrees(num_nodes);
  for (const Neighbours& list : lists) {
    for (int64_t u = 0; u < num_nodes; ++u) degrees[u] += list.offsets[u + 1] - list.offsets[u];
  }
  std::iota(order, order + num_nodes, 0);
  std::stable_sort(order, order + num_nodes,
                   [&](int32_t u, int32_t v) { return degrees[u] < degrees[v]; });
  {
    Communities communities(lists, degrees);
    for (int64_t i = 0; i < num_nodes; ++i) communities.visit(order[i]);
    communities.list_depth_first(order);
  }
  for (int move = 0; move < kMoves; ++move) move_to_neighbours(lists, num_nodes, order);

  const int64_t* offsets = lists[0].offsets;
  for (int64_t first = 0; first < num_nodes; first += kWindow) {
    std::stable_sort(order + first, order + std::min(num_nodes, first + kWindow),
                     [&](int32_t u, int32_t v) {
                       return offsets[u + 1] - offsets[u] < offsets[v + 1] - offsets[v];
                     });
  }
}

}  // namespace fastdiff::cpu
