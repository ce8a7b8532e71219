#include "cpu/memory.h"

#include <unistd.h>

#include <new>
#include <vector>

namespace fastdiff::cpu {

void* thread_scratch(int slot, size_t bytes) {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::vector<Line> slots[kScratchSlots];
  const size_t lines = bytes / sizeof(Line) + 1;
  if (slots[slot].size() < lines) slots[slot] = std::vector<Line>(lines);
  return slots[slot].data();
}

void throw_out_of_memory() { throw std::bad_alloc(); }

long cache_bytes([[maybe_unused]] int level) {
#ifdef _SC_LEVEL2_CACHE_SIZE
  return sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
#else
  return 0;
#endif
}

}  // namespace fastdiff::cpu
