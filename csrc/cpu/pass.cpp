// A pass: each thread takes a tile of rows through all steps while it is in cache.
#include "cpu/pass.h"

#include <initializer_list>

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

constexpr int64_t kPassRows = 120;
// A chunk's partial summaries cost as much as some tens of its rows.
constexpr int64_t kLeastChunkRows = 2 * kPassRows, kMostChunks = 64;
constexpr int64_t kTotalRows = 16;
constexpr int kPlanSlot = kScratchSlots - 1, kPackedSlot = kScratchSlots - 2;

template <class A>
class Pass {
 public:
  explicit Pass(const Stage& stage)
      : stage_(stage), graphs_(stage.graphs), plans_(scratch<StepPlan>(kPlanSlot, stage.count)) {
    for (int i = 0; i < stage.count; ++i) {
      const Step& step = stage.steps[i];
      const int64_t depth = width_of(step.base), width = width_of(step.right);
      work_ += graphs_.nodes * (1 + depth * (multiplies(step) ? 1 + width / 4 : 1) / 4);
      if (step.verb != Verb::kSummary) continue;
      const int64_t least = larger(smaller(depth, width), ceil_div(graphs_.nodes, kMostChunks));
      chunk_rows_ = larger(chunk_rows_, round_up(least, kPassRows));
    }
    chunks_ = ceil_div(graphs_.nodes, chunk_rows_);
    int64_t partials = 0;
    for (int i = 0; i < stage.count; ++i) {
      const Step& step = stage.steps[i];
      plans_[i] = {step.verb == Verb::kSummary ? partials : packed_size_, {}};
      if (step.verb == Verb::kProduct) packed_size_ += packed_size<A>(stage.views[step.right]);
      if (step.verb != Verb::kSummary) continue;
      partials += (chunks_ + ranks_of(step) - 1) * Partial<A>(stage, step, nullptr, 0).size;
      summed_rows_ = larger(summed_rows_, stage.views[step.out].rows);
    }
    partials_ = static_cast<A*>(stage.workspace(stage.owner, partials * sizeof(A)));
    partials_size_ = partials;
    plan_prefetches();
  }

  void run(const Launch& launch) const {
    parallel(launch, chunks_, work_, [&](Tasks& tasks) {
      A* space = scratch<A>(kPackedSlot, packed_size_ + stage_.count * sizeof(Packed<A>));
      auto* packed = reinterpret_cast<Packed<A>*>(space + packed_size_);
      for (int i = 0; i < stage_.count; ++i) {
        packed[i] = {stage_.steps[i].verb == Verb::kProduct ? space + plans_[i].offset : nullptr,
                     -1};
      }
      for (int64_t chunk; tasks.take(chunk);) run_chunk(chunk, packed);
    });
    const int64_t parts = ceil_div(summed_rows_, kTotalRows), ranks = larger(1, graphs_.large);
    parallel_for(launch, parts * ranks * stage_.count, partials_size_, [&](int64_t task) {
      const int i = int(task % stage_.count);
      const Step& step = stage_.steps[i];
      const int64_t top = task / stage_.count % parts * kTotalRows,
                    rank = task / stage_.count / parts;
      const int64_t bottom = smaller(top + kTotalRows, stage_.views[step.out].rows);
      if (step.verb != Verb::kSummary || top >= bottom || rank >= ranks_of(step)) return;
      total(stage_, step, partials_ + plans_[i].offset, chunk_rows_, rank, top, bottom);
    });
  }

 private:
  struct StepPlan {
    int64_t offset;  // of a summary's partials, or of a product's packed operand
    NextRows next;
  };

  static bool multiplies(const Step& step) {
    return step.verb == Verb::kProduct || step.verb == Verb::kSummary;
  }

  int64_t width_of(int view) const {
    const int64_t cols = stage_.views[view].cols;
    return cols == kGraphSize ? graphs_.block_nodes : cols;
  }

  int64_t ranks_of(const Step& step) const {
    return stage_.views[step.out].per == Per::kGraph ? graphs_.large : 1;
  }

  // Divides the tall matrices among the products, which prefetch their next rows as they compute.
  void plan_prefetches() {
    constexpr int kMost = 48, kEach = sizeof(NextRows::matrices) / sizeof(Matrix);
    Matrix found[kMost];
    int count = 0, products = 0, taken = 0;
    const auto fetches = [&](const Step& step) {
      return multiplies(step) && step.domain != kSmall;
    };
    for (const Step* step = stage_.steps; step < stage_.steps + stage_.count; ++step) {
      products += fetches(*step);
      for (const int index : {step->base, step->right, step->partner, step->start, step->out}) {
        const View& view = stage_.views[index];
        bool skips = view.per != Per::kNode || view.cols < kLanes<A> || view.col_stride != 1;
        for (int i = 0; i < count; ++i) skips |= found[i].data == view.data;
        if (skips || count == kMost) continue;
        const int64_t bytes = bytes_of(view.dtype);
        found[count++] = {view.data, graphs_.nodes, view.cols * bytes, view.row_stride * bytes};
      }
    }
    for (int i = 0; i < stage_.count; ++i) {
      if (!fetches(stage_.steps[i])) continue;
      const int64_t own = smaller(kEach, ceil_div(count - taken, products--));
      for (int k = 0; k < own; ++k) plans_[i].next.matrices[k] = found[taken++];
    }
  }

  // The first place from `row` on where a tile may end, which is never within a small graph.
  int64_t cut_at(int64_t row) const {
    if (row >= graphs_.nodes) return graphs_.nodes;
    const Graph graph = graph_at(graphs_, graph_of_row(graphs_, row));
    return graph.kind == kSmall && row > graph.first ? graph.first + graph.size : row;
  }

  void run_chunk(int64_t chunk, Packed<A>* packed) const {
    const int64_t top = cut_at(chunk * chunk_rows_), bottom = cut_at((chunk + 1) * chunk_rows_);
    int64_t begin = top;
    do {  // even without rows, as the sums start here
      const int64_t end = smaller(bottom, cut_at(begin + kPassRows));
      const int64_t first_graph = graph_of_row(graphs_, begin);
      for (int i = 0; i < stage_.count; ++i) {
        const Step& step = stage_.steps[i];
        NextRows next = plans_[i].next;
        next.begin = end, next.end = end + kPassRows;
        const auto visit = [&](const Graph& graph) {
          const int64_t from = larger(begin, graph.first),
                        to = smaller(end, graph.first + graph.size);
          const Piece<A> piece{stage_, step, graph, from, to - from};
          if (step.verb == Verb::kSummary) {
            const Partial<A> partial(stage_, step, partials_ + plans_[i].offset,
                                     chunk + graph.rank);
            summarize(piece, partial, from == top || from == graph.first, next);
          } else if (to > from) {
            step.verb == Verb::kProduct ? product(piece, packed[i], next) : row_step(piece);
          }
        };
        if (step.domain == kAnyRow) visit(all_rows(graphs_));
        for (int64_t g = first_graph; step.domain != kAnyRow && g < graphs_.count; ++g) {
          const Graph graph = graph_at(graphs_, g);
          if (graph.first >= end || begin == end) break;
          if (step.domain & graph.kind) visit(graph);
        }
      }
      begin = end;
    } while (begin < bottom);
  }

  const Stage& stage_;
  const Graphs& graphs_;
  StepPlan* const plans_;
  int64_t chunk_rows_ = kLeastChunkRows, chunks_, work_ = 0, packed_size_ = 0, summed_rows_ = 0;
  int64_t partials_size_;
  A* partials_;
};

template <class A>
void pass(const PassArgs& stage, const Launch& launch) {
  Pass<A>(stage).run(launch);
}

}  // namespace

FASTDIFF_DEFINE_WIDE_KERNEL(PassArgs, pass)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
