// Sorting, merging and thinning columns, to the same bits as the plain versions. A block of 32
// warps has one column, and all its threads call each helper together.

constexpr int THREADS = 1024, DIGITS = 256;

template <class Combine> HELPER u64 fold_block(u64 x, Combine combine) {
  __shared__ u64 of_warp[32];
  x = fold(x, combine);
  if (lane() == 0) of_warp[warp()] = x;
  __syncthreads();
  x = fold(of_warp[lane()], combine);
  __syncthreads();
  return x;
}

// Returns the place of this thread's entry in a list of `length`, to which the flagged are added.
// Reads before the call are complete when it returns.
HELPER i64 append(bool flag, i64& length) {
  __shared__ int of_warp[32];
  const u32 flags = __ballot_sync(WARP, flag);
  if (lane() == 0) of_warp[warp()] = __popc(flags);
  __syncthreads();
  int before = __popc(flags & lanes_below()), all = 0;
  for (int w = 0; w < 32; w++) before += w < warp() ? of_warp[w] : 0, all += of_warp[w];
  __syncthreads();
  length += all;
  return length - all + before;
}

// Returns the first `i` in [low, high) for which `past(i)` holds, or else `high`.
template <class Past> HELPER i64 bisect(i64 low, i64 high, Past past) {
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (past(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

// Keys are ordered as values are, and -0.0 has the key of 0.0. Negation, unlike flipping the bits,
// leaves a short mantissa's last bits zero, and the sort skips bits that never differ.
HELPER u64 key_of(double value) {
  const u64 size = bits_of(value) & ~SIGN;
  return value < 0 ? SIGN - size : SIGN + size;
}

HELPER double value_of(u64 key) { return from_bits(key < SIGN ? (SIGN - key) | SIGN : key - SIGN); }

struct Entries {
  u64* keys;
  double* weights;  // or null
};

// One stable pass of a radix sort. Each warp counts, and then moves, its own run of the entries.
HELPER void sort_by_digit(Entries from, Entries to, i64 n, int shift) {
  __shared__ u32 next[32][DIGITS], totals[DIGITS];
  const i64 length = (n + 31) / 32, first = warp() * length, last = lesser(first + length, n);
  for (int digit = lane(); digit < DIGITS; digit += 32) next[warp()][digit] = 0;
  __syncwarp();
  for (i64 i = first + lane(); i < last; i += 32)
    atomicAdd(&next[warp()][(from.keys[i] >> shift) % DIGITS], 1u);
  __syncthreads();
  if (threadIdx.x < DIGITS) {
    u32 total = 0;
    for (int w = 0; w < 32; w++) total += next[w][threadIdx.x];
    totals[threadIdx.x] = total;
  }
  __syncthreads();
  if (threadIdx.x < DIGITS) {
    u32 place = 0;
    for (u32 digit = 0; digit < threadIdx.x; digit++) place += totals[digit];
    for (int w = 0; w < 32; w++) {
      const u32 count = next[w][threadIdx.x];
      next[w][threadIdx.x] = place, place += count;
    }
  }
  __syncthreads();
  for (i64 base = first; base < last; base += 32) {
    const i64 i = base + lane();
    const u64 key = i < last ? from.keys[i] : 0;
    const u32 place = take_place(next[warp()], i < last ? (int)((key >> shift) % DIGITS) : -1);
    if (i >= last) continue;
    to.keys[place] = key;
    if (from.weights) to.weights[place] = from.weights[i];
  }
  __syncthreads();
}

struct Column {
  double *values, *ranks;
  i64 length;
};

// Keeps the last of each run of equal values, in place.
HELPER void drop_repeats(Column& column) {
  const i64 n = column.length;
  column.length = 0;
  for (i64 base = 0; base < n; base += THREADS) {
    const i64 i = base + threadIdx.x;
    const bool kept = i == n - 1 || (i < n && column.values[i] != column.values[i + 1]);
    const double value = kept ? column.values[i] : 0, rank = kept ? column.ranks[i] : 0;
    const i64 place = append(kept, column.length);
    if (kept) column.values[place] = value, column.ranks[place] = rank;
  }
  __syncthreads();
}

// Copies a column to `out`, compacted as `Backend.summarize` says. Returns the error that it adds.
HELPER double thin(Column in, i64 size, Column& out) {
  const i64 n = in.length;
  if (n <= size) {
    for (i64 i = threadIdx.x; i < n; i += THREADS)
      out.values[i] = in.values[i], out.ranks[i] = in.ranks[i];
    out.length = n;
    return 0;
  }
  const double scale = size / in.ranks[n - 1];
  const auto step = [&](i64 i) { return floor(in.ranks[i] * scale); };
  double error = 0;
  for (i64 base = 0; base < n; base += THREADS) {
    const i64 i = base + threadIdx.x;
    const bool kept = i == 0 || i == n - 1 || (i < n && step(i) != step(i - 1));
    const i64 place = append(kept, out.length);
    if (!kept) continue;
    const i64 next = bisect(i + 1, n - 1, [&](i64 j) { return step(j) != step(i); });
    const double half = (in.ranks[next - 1] - in.ranks[i]) / 2;
    out.values[place] = in.values[i], out.ranks[place] = in.ranks[i] + half;
    error = greater(error, half);
  }
  return from_bits(fold_block(bits_of(error), [](u64 a, u64 b) { return greater(a, b); }));
}

// `scratch` has four planes of `plane` values, or six with `weights`. A column has its own part of
// each, from `scratch_starts`, and writes its result from `out_starts`.
KERNEL(1024) summarize(const void* values, i64 wide, const i64* starts, const i64* stops,
                       const double* weights, const i64* weight_starts, i64 size, double* scratch,
                       i64 plane, const i64* scratch_starts, double* out_values, double* out_ranks,
                       const i64* out_starts, i64* out_stops, double* error, i64* count,
                       double* minimum, double* maximum) {
  const i64 c = blockIdx.x, length = stops[c] - starts[c];
  const auto plane_at = [&](int p) { return scratch + p * plane + scratch_starts[c]; };
  Column exact = {plane_at(0), plane_at(1), 0};
  Entries sorted = {(u64*)plane_at(2), weights ? plane_at(4) : nullptr};
  Entries spare = {(u64*)plane_at(3), weights ? plane_at(5) : nullptr};

  const double infinity = from_bits(0x7ffull << 52);
  u64 seen = 0, least = key_of(infinity), most = key_of(-infinity), ones = 0, zeros = 0;
  for (i64 base = 0; base < length; base += THREADS) {
    const i64 i = base + threadIdx.x;
    const double value = i < length ? read_real(values, starts[c] + i, wide) : 0;
    const bool present = i < length && value == value;
    const double weight = !present ? 0 : weights ? weights[weight_starts[c] + i] : 1;
    const u64 key = key_of(value);
    if (present) seen++, least = lesser(least, key), most = greater(most, key);
    const i64 place = append(weight > 0, exact.length);
    if (!(weight > 0)) continue;
    sorted.keys[place] = key, ones |= key, zeros |= ~key;
    if (weights) sorted.weights[place] = weight;
  }
  const auto either = [](u64 a, u64 b) { return a | b; };
  seen = fold_block(seen, [](u64 a, u64 b) { return a + b; });
  least = fold_block(least, [](u64 a, u64 b) { return lesser(a, b); });
  most = fold_block(most, [](u64 a, u64 b) { return greater(a, b); });
  if (threadIdx.x == 0) count[c] = seen, minimum[c] = value_of(least), maximum[c] = value_of(most);
  ones = fold_block(ones, either);
  zeros = fold_block(zeros, either);

  const i64 n = exact.length;
  for (u64 differing = ones & zeros; differing;) {
    const int shift = __ffsll(differing) - 1;
    sort_by_digit(sorted, spare, n, shift);
    const Entries emptied = sorted;
    sorted = spare, spare = emptied;
    differing &= ~((u64)(DIGITS - 1) << shift);
  }

  // Weights are added one by one, within a run and then across runs: the order fixes the bits.
  for (i64 i = threadIdx.x; i < n; i += THREADS) {
    const u64 key = sorted.keys[i];
    exact.values[i] = value_of(key);
    if (!weights) {
      exact.ranks[i] = i + 1;
    } else if (i == 0 || sorted.keys[i - 1] != key) {
      const i64 end = bisect(i + 1, n, [&](i64 j) { return sorted.keys[j] != key; });
      double total = 0;
      for (i64 j = i; j < end; j++) total += sorted.weights[j];
      exact.ranks[end - 1] = total;
    }
  }
  __syncthreads();
  drop_repeats(exact);
  if (weights && threadIdx.x == 0) {
    double total = 0;
#pragma unroll 8
    for (i64 i = 0; i < exact.length; i++) exact.ranks[i] = total += exact.ranks[i];
  }
  __syncthreads();

  Column out = {out_values + out_starts[c], out_ranks + out_starts[c], 0};
  const double added = thin(exact, size, out);
  if (threadIdx.x == 0) out_stops[c] = out_starts[c] + out.length, error[c] = added;
}

// Writes each entry of `own` to its place in the union, with the rank of both. Of two equal values
// the one that `yields` goes second.
HELPER void interleave(Column own, Column other, bool yields, Column both) {
  for (i64 i = threadIdx.x; i < own.length; i += THREADS) {
    const double value = own.values[i];
    const i64 upto = bisect(0, other.length, [&](i64 j) { return other.values[j] > value; });
    const i64 place = i + upto - (!yields && upto > 0 && other.values[upto - 1] == value);
    both.values[place] = value;
    both.ranks[place] = own.ranks[i] + (upto > 0 ? other.ranks[upto - 1] : 0);
  }
}

// `scratch` has two planes, and `error` comes with the sum of the two summaries' errors.
KERNEL(1024) merge(double* a_values, double* a_ranks, const i64* a_starts, const i64* a_stops,
                   double* b_values, double* b_ranks, const i64* b_starts, const i64* b_stops,
                   i64 size, double* scratch, i64 plane, const i64* scratch_starts,
                   double* out_values, double* out_ranks, const i64* out_starts, i64* out_stops,
                   double* error) {
  const i64 c = blockIdx.x;
  const Column a = {a_values + a_starts[c], a_ranks + a_starts[c], a_stops[c] - a_starts[c]};
  const Column b = {b_values + b_starts[c], b_ranks + b_starts[c], b_stops[c] - b_starts[c]};
  double* const first = scratch + scratch_starts[c];
  Column both = {first, first + plane, a.length + b.length};
  interleave(a, b, false, both);
  interleave(b, a, true, both);
  __syncthreads();
  drop_repeats(both);
  Column out = {out_values + out_starts[c], out_ranks + out_starts[c], 0};
  const double added = thin(both, size, out);
  if (threadIdx.x == 0) out_stops[c] = out_starts[c] + out.length, error[c] += added;
}
