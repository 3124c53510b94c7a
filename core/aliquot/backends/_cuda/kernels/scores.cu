// The scores of importance samplers, and their histograms.

constexpr int BUCKETS = 2048, UNSUMMED_BITS = 24, TALLIED = 1 << 16, HALF = 14;

// A thread for each row.
KERNEL(256) gradient_norms(const void* grad, const void* hess, i64 wide, i64 n, i64 targets,
                           double regularization, double* out) {
  const i64 row = thread_number();
  if (row >= n) return;
  double total = 0;
  for (i64 at = row * targets; at < (row + 1) * targets; at++) {
    const double g = read_real(grad, at, wide), h = read_real(hess, at, wide);
    total += g * g + regularization * (h * h);
  }
  out[row] = sqrt(total);
}

// A block for each TALLIED values. Shared memory adds 32 bits at once, so an offset, which has 28,
// is added up in halves.
KERNEL(512) tally(const i64* values, i64 n, i64 low, i64 shift, i64* found) {
  __shared__ u32 counts[BUCKETS], lows[BUCKETS], highs[BUCKETS];
  for (int b = threadIdx.x; b < BUCKETS; b += blockDim.x) counts[b] = lows[b] = highs[b] = 0;
  __syncthreads();
  const i64 first = (i64)blockIdx.x * TALLIED, last = lesser(first + TALLIED, n);
  for (i64 i = first + threadIdx.x; i < last; i += blockDim.x) {
    const i64 offset = (i64)(values[i] & ~SIGN) - low, b = offset >> shift;
    if (offset < 0 || b >= BUCKETS) continue;
    const u32 within = (offset - (b << shift)) >> UNSUMMED_BITS;
    atomicAdd(&counts[b], 1u);
    atomicAdd(&lows[b], within % (1u << HALF));
    atomicAdd(&highs[b], within >> HALF);
  }
  __syncthreads();
  for (int b = threadIdx.x; b < BUCKETS; b += blockDim.x) {
    if (!counts[b]) continue;
    atomicAdd((u64*)&found[b], (u64)counts[b]);
    atomicAdd((u64*)&found[BUCKETS + b], ((u64)highs[b] << HALF) + lows[b]);
  }
}
