"""The benchmark suite behind `fastdiff bench` and benchmarks/. Private."""
