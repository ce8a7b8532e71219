// Runs the threads of one block as fibers, with barriers and shuffles between them.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

namespace emulator {

// The numbers below `count`, at random either rising, falling or shuffled.
std::vector<int64_t> some_order(int64_t count, std::mt19937& random);

// Runs `thread` once per thread of block blockIdx. Returns what went wrong, or an empty string.
//
// Each thread runs as far as it can before the next one starts, and so does each warp. That is
// the widest skew that hardware allows, and the likeliest to expose a missing barrier.
std::string run_block(const std::function<void()>& thread, std::mt19937& random);

}  // namespace emulator
