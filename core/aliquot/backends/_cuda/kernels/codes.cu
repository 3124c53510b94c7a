// Product quantisation: the nearest codeword to each sub-vector.

constexpr int WORDS = 256, ROWS = 64, DEPTH = 32, EACH = 8;

// A block for each sub-space of each ROWS rows. A warp has EACH rows, and a lane EACH codewords.
// `codebook` is (m, width, WORDS), padded with copies of the first word, which never win. With
// `labels`, a row is encoded less its centroid.
KERNEL(256) encode(const float* __restrict__ rows, i64 n, i64 m, i64 width,
                   const float* __restrict__ codebook, const float* __restrict__ centroids,
                   const int* labels, u8* codes) {
  __shared__ float words[DEPTH][WORDS], parts[ROWS][DEPTH];
  const i64 first = blockIdx.x / m * ROWS, part = blockIdx.x % m, dim = m * width;
  float squares[EACH][EACH] = {};
  for (i64 done = 0; done < width; done += DEPTH) {
    const int depth = lesser<i64>(DEPTH, width - done);
    for (int d = 0; d < depth; d++)
      words[d][threadIdx.x] = codebook[(part * width + done + d) * WORDS + threadIdx.x];
    for (int at = threadIdx.x; at < ROWS * depth; at += blockDim.x) {
      const i64 row = lesser(first + at / depth, n - 1), d = part * width + done + at % depth;
      const float origin = labels ? centroids[labels[row] * dim + d] : 0;
      parts[at / depth][at % depth] = rows[row * dim + d] - origin;
    }
    __syncthreads();
    for (int d = 0; d < depth; d++)
#pragma unroll
      for (int i = 0; i < EACH; i++)
#pragma unroll
        for (int j = 0; j < EACH; j++) {
          const float gap = parts[warp() * EACH + i][d] - words[d][32 * j + lane()];
          squares[i][j] = fmaf(gap, gap, squares[i][j]);
        }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    u32 best = ~0u;  // a distance's bits, with the word's number in place of the last eight
#pragma unroll
    for (int j = 0; j < EACH; j++)
      best = lesser(best, (__float_as_uint(squares[i][j]) & ~255u) | (32 * j + lane()));
    best = fold(best, [](u32 a, u32 b) { return lesser(a, b); });
    const i64 row = first + warp() * EACH + i;
    if (lane() == 0 && row < n) codes[row * m + part] = best & 255;
  }
}
