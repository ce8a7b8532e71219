// Memory services, compiled once for the baseline instruction set.
#pragma once

#include <cstddef>

namespace fastdiff::cpu {

constexpr int kScratchSlots = 4;

// A cache-aligned buffer of the calling thread, valid until it asks for the same slot again.
void* thread_scratch(int slot, size_t bytes);

[[noreturn]] void throw_out_of_memory();

// Asks for huge pages behind memory that has not been touched yet. Faulting a large tensor in page
// by page costs several times as much as filling it, and gathers from it miss the TLB.
void advise_huge_pages(void* start, size_t bytes);

// The size of a core's second-level cache. It is not positive where the system does not say.
long second_level_bytes();

}  // namespace fastdiff::cpu
