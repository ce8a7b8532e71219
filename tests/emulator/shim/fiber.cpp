#include "fiber.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <new>

// AddressSanitizer must be told of each change of stack. Without it, these are null.
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

namespace emulator {
namespace {

constexpr size_t kGuardBytes = 64 << 10, kStackBytes = 128 << 10;

Fiber* entering;

// The compiler wants __builtin_longjmp in another function than __builtin_setjmp.
__attribute__((noinline, no_sanitize("address"))) void jump(void** registers) {
  __builtin_longjmp(registers, 1);
}

__attribute__((noinline)) void start(void (*entry)(), const void* stack, size_t bytes) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = const_cast<void*>(stack);
  context.uc_stack.ss_size = bytes;
  makecontext(&context, entry, 0);
  setcontext(&context);
}

}  // namespace

Fiber::Fiber(void (*body)()) : body_(body) {
  void* mapping = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_ = static_cast<char*>(mapping);
  mprotect(mapping_, kGuardBytes, PROT_NONE);
  // Stacks that all ended on a page boundary would compete for the same few cache sets.
  static size_t created = 0;
  own_.stack = mapping_ + kGuardBytes;
  own_.stack_bytes = kStackBytes - created++ % 64 * 320;
}

Fiber::~Fiber() {
  ASAN_UNPOISON_MEMORY_REGION(own_.stack, kStackBytes);
  munmap(mapping_, kGuardBytes + kStackBytes);
}

void Fiber::resume() {
  const bool first = !started_;
  started_ = true;
  entering = this;
  transfer(caller_, own_, first);
}

void Fiber::pause() { transfer(own_, caller_, false); }

void Fiber::enter() {
  Fiber& self = *entering;
  if (__sanitizer_finish_switch_fiber) {
    __sanitizer_finish_switch_fiber(nullptr, &self.caller_.stack, &self.caller_.stack_bytes);
  }
  for (;;) {
    self.body_();
    self.pause();
  }
}

__attribute__((noinline, no_sanitize("address"))) void Fiber::transfer(Context& from, Context& to,
                                                                       bool first) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber) {
    __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  }
  if (__builtin_setjmp(from.registers) == 0) {
    if (first) start(enter, to.stack, to.stack_bytes);
    jump(to.registers);
  }
  if (__sanitizer_finish_switch_fiber) {
    __sanitizer_finish_switch_fiber(fake_stack, &to.stack, &to.stack_bytes);
  }
}

}  // namespace emulator
