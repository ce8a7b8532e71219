#include "cpu/structure.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace fastdiff::cpu {
namespace {

// starts[k] = how many keys are below k, for k from 0 to `limit`.
void count_keys(const int32_t* keys, int64_t count, int64_t limit, int64_t* starts) {
  std::fill(starts, starts + limit + 1, 0);
  for (int64_t i = 0; i < count; ++i) ++starts[keys[i] + 1];
  std::partial_sum(starts, starts + limit + 1, starts);
}

}  // namespace

// Two stable counting sorts, the minor key first.
void sort_entries(const int32_t* rows, const int32_t* columns, int64_t count, int64_t num_rows,
                  int64_t num_columns, int64_t* offsets, int32_t* sorted_columns,
                  int64_t* positions) {
  std::vector<int64_t> next(num_columns + 1), by_column;
  const bool presorted = std::is_sorted(columns, columns + count);
  if (!presorted) {
    by_column.resize(count);
    count_keys(columns, count, num_columns, next.data());
    for (int64_t i = 0; i < count; ++i) by_column[next[columns[i]]++] = i;
  }
  count_keys(rows, count, num_rows, offsets);
  next.assign(offsets, offsets + num_rows);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t entry = presorted ? i : by_column[i], slot = next[rows[entry]]++;
    sorted_columns[slot] = columns[entry];
    positions[slot] = entry;
  }
}

void drop_zeros(Listed matrix, int64_t* offsets, int32_t* columns, float* values) {
  int64_t kept = offsets[0] = 0;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    // Without a branch, which dropout would make unpredictable.
    for (int64_t e = matrix.offsets[row], end = matrix.offsets[row + 1]; e < end; ++e) {
      const float value = matrix.values[matrix.positions[e]];
      columns[kept] = matrix.columns[e];
      values[kept] = value;
      kept += value != 0;
    }
    offsets[row + 1] = kept;
  }
}

}  // namespace fastdiff::cpu
