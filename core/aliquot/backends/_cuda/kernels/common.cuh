// What every kernel file starts with. Files are compiled with --fmad=false, so an operation is
// fused only where it says so. Whatever counts rows or values is 64 bits wide.

typedef unsigned char u8;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

// The launcher reads the size of a block from this macro's argument.
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define HELPER __device__ __forceinline__

constexpr u32 WARP = 0xffffffffu;
[[maybe_unused]] constexpr u64 SIGN = 1ull << 63;

HELPER i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
HELPER int lane() { return threadIdx.x % 32; }
HELPER int warp() { return threadIdx.x / 32; }
HELPER u32 lanes_below() { return (1u << lane()) - 1; }

HELPER u64 bits_of(double x) { return (u64)__double_as_longlong(x); }
HELPER double from_bits(u64 bits) { return __longlong_as_double((i64)bits); }

template <class T> HELPER T lesser(T a, T b) { return b < a ? b : a; }
template <class T> HELPER T greater(T a, T b) { return a < b ? b : a; }

// Reads a float32 or a float64 exactly. CuPy compiles with -ftz=true, under which a cast would
// turn a subnormal float32 into zero.
HELPER double read_real(const void* values, i64 at, bool wide) {
  if (wide) return ((const double*)values)[at];
  const u32 bits = ((const u32*)values)[at];
  if (bits & 0x7f800000u) return __uint_as_float(bits);
  const double size = (bits & 0x007fffffu) * 0x1p-149;
  return bits >> 31 ? -size : size;
}

// Combines the values of each `width` neighbouring lanes, in a fixed order, and gives each of
// them the result. All 32 lanes must call it.
template <class T, class Combine> HELPER T fold(T x, Combine combine, int width = 32) {
  for (int step = width / 2; step > 0; step /= 2) x = combine(x, __shfl_xor_sync(WARP, x, step));
  return x;
}

// The lanes that share one vector. Their number is a power of two, up to 32.
struct LaneGroup {
  int size, member;
  i64 item;

  HELPER LaneGroup(i64 lanes)
      : size(lanes), member(threadIdx.x & (lanes - 1)),
        item(thread_number() >> (__ffsll(lanes) - 1)) {}

  HELPER double sum(double x) const {
    return fold(x, [](double a, double b) { return a + b; }, size);
  }
};

// Hands each lane the next place for its key, in the order of the lanes. `next` is this warp's
// own, and a key of -1 takes nothing. All 32 lanes must call it.
template <class T> HELPER T take_place(T* next, int key) {
  const u32 peers = __match_any_sync(WARP, key);
  const int before = __popc(peers & lanes_below());
  const T place = key < 0 ? 0 : next[key] + before;
  __syncwarp();
  if (key >= 0 && before == 0) next[key] += __popc(peers);
  __syncwarp();
  return place;
}
