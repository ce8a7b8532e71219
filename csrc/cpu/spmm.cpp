// Runs of sparse products, and the gradient of a product's values.
#include "cpu/sweep.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

// A sweep without a source: target = b u + c v.
template <class T>
void combine(const Product& product, const Launch& launch) {
  const int64_t rows = product.target.rows, width = product.target.cols;
  const Acc<T> b = product.b, c = product.c;
  parallel_rows(launch, rows, 1024, rows * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* u = product.u.data ? row_of<T>(product.u, row) : nullptr;
      const T* v = product.v.data ? row_of<T>(product.v, row) : nullptr;
      T* target = row_of<T>(product.target, row);
      for (int64_t i = 0; i < width; ++i) target[i] = (u ? b * u[i] : 0) + (v ? c * v[i] : 0);
    }
  });
}

template <class T>
void recurrence(const RecurrenceArgs& args, const Launch& launch) {
  const auto buffer = [&](int index) { return index < 0 ? Matrix{} : args.buffers[index]; };
  Sweeper<T> sweep(launch);
  for (int64_t i = 0; i < args.count; ++i) {
    const Sweep& step = args.sweeps[i];
    const Product product{buffer(step.target),
                          buffer(step.source),
                          buffer(step.u),
                          buffer(step.v),
                          step.a,
                          step.b,
                          step.c,
                          false};
    if (step.source < 0) {
      combine<T>(product, launch);
    } else {
      sweep(args.matrix, product);
    }
  }
}

template <class T>
void edge_dots(const EdgeDotsArgs& args, const Launch& launch) {
  constexpr int64_t kEntriesAhead = 8;
  const Csr& pattern = args.pattern;
  const int64_t width = args.left.cols;
  const Acc<T> scale = args.scale;
  auto* out = static_cast<Acc<T>*>(args.out);
  parallel_sweep(pattern, width, launch, false, [&](int64_t begin, int64_t end) {
    for (int64_t stored = begin; stored < end; ++stored) {
      const T* left = row_of<T>(args.left, row_at(pattern, stored));
      for (int64_t e = pattern.offsets[stored]; e < pattern.offsets[stored + 1]; ++e) {
        if (e + kEntriesAhead < pattern.entries) {
          prefetch(row_of<T>(args.right, pattern.columns[e + kEntriesAhead]), width * sizeof(T));
        }
        out[e] += scale * dot(left, row_of<T>(args.right, pattern.columns[e]), width);
      }
    }
  });
}

}  // namespace

FASTDIFF_DEFINE_KERNEL(RecurrenceArgs, recurrence)
FASTDIFF_DEFINE_KERNEL(EdgeDotsArgs, edge_dots)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
