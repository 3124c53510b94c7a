// CUDA's threads as fibres. Each runs as far as it can alone, one warp at a time, and in the
// opposite order in every other block, so that a missing barrier gives a wrong answer.

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

static struct { unsigned x; } threadIdx, blockIdx, blockDim;

namespace host {

typedef unsigned long long Word;
enum State { RUNS, AT_WARP, AT_BLOCK, DONE };

static struct Fibre {
  jmp_buf resume;
  State state;
  bool made, turn;
  char stack[1 << 15];
} fibres[1024];
static jmp_buf scheduler;
static std::function<void()> body;
static Word posted[2][32];

template <class To, class From> To recast(From from) {
  To to = {};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

[[gnu::noinline]] static void pause(State state) {
  fibres[threadIdx.x].state = state;
  if (!_setjmp(fibres[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

[[gnu::noinline]] static State resume(unsigned thread) {
  Fibre& fibre = fibres[threadIdx.x = thread];
  if (_setjmp(scheduler)) return fibres[threadIdx.x].state;
  if (fibre.made) _longjmp(fibre.resume, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fibre.stack, 0, sizeof fibre.stack};
  makecontext(&context, +[] { for (;;) body(), pause(DONE); }, 0);
  fibre.made = true;
  setcontext(&context);
  __builtin_unreachable();
}

// Returns false if the threads do not all come to the same kind of barrier.
static bool run_block() {
  const unsigned warps = blockDim.x / 32, flip = blockIdx.x % 2;
  for (unsigned t = 0; t < blockDim.x; t++) fibres[t].turn = false;
  for (State block = RUNS; block != DONE;) {
    for (unsigned w = 0; w < warps; w++) {
      const unsigned first = 32 * (flip ? warps - 1 - w : w);
      State warp;
      do {
        warp = resume(first + 31 * flip);
        for (unsigned l = 1; l < 32; l++)
          if (resume(first + (flip ? 31 - l : l)) != warp) return false;
      } while (warp == AT_WARP);
      if (w > 0 && warp != block) return false;
      block = warp;
    }
  }
  return true;
}

template <class... Parameter, size_t... I>
int launch(void (*kernel)(Parameter...), unsigned blocks, Word* words, std::index_sequence<I...>) {
  body = [=] { kernel(recast<Parameter>(words[I])...); };
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    if (run_block()) continue;
    for (Fibre& fibre : fibres) fibre.made = false;
    return 1;
  }
  return 0;
}

template <class... Parameter> int launch(void (*kernel)(Parameter...), unsigned n, Word* words) {
  return launch(kernel, n, words, std::index_sequence_for<Parameter...>());
}

// Returns what each lane of this warp has posted.
static const Word* exchange(Word word) {
  Word* all = posted[fibres[threadIdx.x].turn ^= 1];
  all[threadIdx.x % 32] = word;
  pause(AT_WARP);
  return all;
}

static unsigned lanes_with(const Word* all, Word word) {
  unsigned lanes = 0;
  for (int l = 0; l < 32; l++) lanes |= unsigned(all[l] == word) << l;
  return lanes;
}

}  // namespace host

#define LAUNCHER(name)                                                                 \
  extern "C" int launch_##name(unsigned blocks, unsigned threads, host::Word* words) { \
    blockDim.x = threads;                                                              \
    return host::launch(name, blocks, words);                                          \
  }

static void __syncthreads() { host::pause(host::AT_BLOCK); }
static void __syncwarp() { host::pause(host::AT_WARP); }
static unsigned __ballot_sync(unsigned, bool flag) { return host::lanes_with(host::exchange(flag), 1); }
static unsigned __match_any_sync(unsigned, int key) { return host::lanes_with(host::exchange(key), key); }
template <class T> T __shfl_xor_sync(unsigned, T x, int mask) {
  const host::Word* all = host::exchange(host::recast<host::Word>(x));
  return host::recast<T>(all[threadIdx.x % 32 ^ mask]);
}

template <class T> void atomicAdd(T* to, T x) { *to += x; }
template <class T> void atomicMax(T* to, T x) { *to = x > *to ? x : *to; }
template <class T> void atomicMin(T* to, T x) { *to = x < *to ? x : *to; }

#define __popc __builtin_popcount
#define __ffsll __builtin_ffsll
#define __double_as_longlong host::recast<long long, double>
#define __longlong_as_double host::recast<double, long long>
#define __float_as_uint host::recast<unsigned, float>
#define __uint_as_float host::recast<float, unsigned>
