// The node order behind fastdiff/graph/_locality.py.
#pragma once

#include <cstdint>
#include <vector>

namespace fastdiff::cpu {

struct Neighbours {
  const int64_t* offsets;
  const int32_t* columns;
};

// Fills order[num_nodes] so that nodes close in it tend to share neighbours. A node's neighbours
// are those of all the lists: one for an undirected graph, two for a directed one.
void locality_order(const std::vector<Neighbours>& lists, int64_t num_nodes, int32_t* order);

}  // namespace fastdiff::cpu
