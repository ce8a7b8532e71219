#include "block.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>

#include "cuda_runtime.h"
#include "fiber.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr int kWarpSize = 32, kMaxThreads = 1024;

enum class State { kReady, kAtShuffle, kAtBarrier, kDone };

struct Copy {
  void* target;
  const void* source;
  size_t bytes;
};

struct Thread {
  std::unique_ptr<Fiber> fiber;
  dim3 index;
  State state;
  int barrier_line;
  unsigned mask;
  int source_lane;
  uint64_t sent, received;
  std::vector<Copy> copies;  // not yet awaited
};

Thread threads[kMaxThreads];
int current = -1;    // the running thread, if any
unsigned shuffling;  // the lanes of the running warp that wait in a shuffle
const std::function<void()>* kernel;
std::string fault;

void run_thread() {
  (*kernel)();
  threads[current].state = State::kDone;
}

// Ends the launch from inside a thread, which is never resumed.
void fail(const std::string& message) {
  fault = "thread " + std::to_string(current) + " " + message;
  threads[current].fiber->pause();
}

void run_warp(int first, int count, const std::vector<int64_t>& lanes) {
  shuffling = 0;
  for (bool ran = true; ran;) {
    ran = false;
    for (const int64_t lane : lanes) {
      Thread& thread = threads[first + lane];
      if (lane >= count || thread.state != State::kReady) continue;
      current = first + lane;
      threadIdx = thread.index;
      thread.fiber->resume();
      current = -1;
      if (!fault.empty()) return;
      ran = true;
    }
  }
  if (shuffling) {
    fault = "thread " + std::to_string(first + __builtin_ctz(shuffling)) +
            " waits in a shuffle for a lane that never joins it";
  }
}

// Lets the threads pass the barrier at which they wait. False once they have all ended.
bool open_barrier(int count) {
  const Thread& first = threads[0];
  for (int i = 1; i < count; ++i) {
    if (threads[i].state != first.state ||
        (first.state == State::kAtBarrier && threads[i].barrier_line != first.barrier_line)) {
      fault = "threads 0 and " + std::to_string(i) + " do not reach the same barrier";
      return false;
    }
  }
  if (first.state == State::kDone) return false;
  for (int i = 0; i < count; ++i) threads[i].state = State::kReady;
  return true;
}

}  // namespace

std::vector<int64_t> some_order(int64_t count, std::mt19937& random) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  const unsigned kind = random() % 3;
  if (kind == 1) std::reverse(order.begin(), order.end());
  if (kind == 2) std::shuffle(order.begin(), order.end(), random);
  return order;
}

std::string run_block(const std::function<void()>& thread, std::mt19937& random) {
  const int count = blockDim.x * blockDim.y * blockDim.z;
  kernel = &thread;
  fault.clear();
  for (int i = 0; i < count; ++i) {
    if (!threads[i].fiber) threads[i].fiber = std::make_unique<Fiber>(run_thread);
    threads[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
    threads[i].state = State::kReady;
    threads[i].copies.clear();
  }
  do {
    const auto lanes = some_order(kWarpSize, random);
    for (const int64_t warp : some_order((count + kWarpSize - 1) / kWarpSize, random)) {
      if (fault.empty()) run_warp(warp * kWarpSize, count - warp * kWarpSize, lanes);
    }
  } while (fault.empty() && open_barrier(count));
  if (!fault.empty()) {
    for (Thread& abandoned : threads) abandoned.fiber.reset();
  }
  return fault;
}

void barrier(int line) {
  Thread& thread = threads[current];
  thread.state = State::kAtBarrier;
  thread.barrier_line = line;
  thread.fiber->pause();
}

uint64_t shuffle_xor(unsigned mask, uint64_t bits, int lane_mask) {
  const int lane = current % kWarpSize;
  Thread* warp = threads + current - lane;
  Thread& thread = warp[lane];
  thread.source_lane = (lane ^ lane_mask) % kWarpSize;
  if (!(mask >> lane & 1) || !(mask >> thread.source_lane & 1)) {
    fail("shuffles with a lane outside the mask");
  }
  thread.state = State::kAtShuffle;
  thread.mask = mask;
  thread.sent = bits;
  shuffling |= 1u << lane;
  if ((shuffling & mask) == mask) {
    shuffling &= ~mask;
    for (unsigned rest = mask; rest; rest &= rest - 1) {
      Thread& member = warp[__builtin_ctz(rest)];
      if (member.mask != mask) fail("shuffles with a lane that gave another mask");
      member.received = warp[member.source_lane].sent;
      member.state = State::kReady;
    }
  }
  thread.fiber->pause();
  return thread.received;
}

void with_whole_warp(void* operands, void (*combine)(void* const*)) {
  static void* all[kWarpSize];
  const int lane = current % kWarpSize;
  all[lane] = operands;
  if ((shuffling | 1u << lane) == 0xffffffff) combine(all);
  shuffle_xor(0xffffffff, 0, 0);
}

void start_copy(void* target, const void* source, size_t bytes) {
  if ((uintptr_t(target) | uintptr_t(source)) % bytes) fail("copies with a misaligned address");
  std::memset(target, 0xff, bytes);
  threads[current].copies.push_back({target, source, bytes});
}

void await_copies() {
  for (const Copy& copy : threads[current].copies)
    std::memcpy(copy.target, copy.source, copy.bytes);
  threads[current].copies.clear();
}

struct SourceLocation {
  const char* file;
  unsigned line;
};

// Code built with -fsanitize=alignment calls this before an access that a GPU would refuse.
extern "C" void __ubsan_handle_type_mismatch_v1(const SourceLocation* at, uintptr_t address) {
  const std::string message = std::string("uses a ") + (address ? "misaligned" : "null") +
                              " address at " + at->file + ":" + std::to_string(at->line);
  if (current >= 0) fail(message);
  std::fprintf(stderr, "the host %s\n", message.c_str());
  std::abort();
}

}  // namespace emulator
