// A function with a stack of its own, which can pause and continue without a system call.
#pragma once

#include <cstddef>

namespace emulator {

class Fiber {
 public:
  // `body` starts at the first resume(), and again at the first one after each time it returns.
  explicit Fiber(void (*body)());
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Runs the fiber until it pauses or returns.
  void resume();
  // From inside the fiber: hands control back to the caller of resume().
  void pause();

 private:
  struct Context {
    void* registers[5];  // as __builtin_setjmp wants them
    const void* stack = nullptr;
    size_t stack_bytes = 0;
  };

  static void enter();
  static void transfer(Context& from, Context& to, bool first);

  void (*body_)();
  char* mapping_;
  bool started_ = false;
  Context own_, caller_;
};

}  // namespace emulator
