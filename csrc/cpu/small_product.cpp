// Products of matrices too small to be worth a second thread. cpu/args.h has the equation.
#include "cpu/small.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

template <class A>
void small_product(const SmallProductArgs& args, const Launch&) {
  for (int64_t outer = 0; outer < args.outer; ++outer) {
    for (int64_t inner = 0; inner < args.inner; ++inner) {
      Arena arena;
      const View<A> product =
          arena.product(view_of<A>(args.left, outer, inner, args.rows, args.depth),
                        view_of<A>(args.right, outer, inner, args.depth, args.cols));
      const View<A> out = view_of<A>(args.out, outer, inner, args.rows, args.cols);
      args.accumulate ? add(out, product) : set(out, product);
    }
  }
}

}  // namespace

FASTDIFF_DEFINE_WIDE_KERNEL(SmallProductArgs, small_product)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
