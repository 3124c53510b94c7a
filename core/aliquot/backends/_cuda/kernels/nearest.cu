// The nearest point to each row. A float32 product settles most rows, with a proof; the others are
// scored again in float64.

constexpr int TILE = 128, DEPTH = 16, EACH = 8;

// The point that may score least, and the least that any other may.
struct Leader {
  float least, second;
  int point;

  HELPER void meet(float other_least, float other_second, int other) {
    second = fminf(fminf(second, other_second), fmaxf(least, other_least));
    if (other_least < least) least = other_least, point = other;
  }
};

// A block for each TILE rows, which meets the points a tile at a time; a thread has EACH x EACH of
// the scores in its registers, and none is ever written out.
//
// A score is `bias - (row - centre) . point`, and its rounding error is at most
// `row_reach * point_reach + slack`. `columns` is the points transposed, padded with zeros to
// whole tiles, and `floors` is `bias - slack`, padded with infinity. `found` is -1 where the
// bounds leave a doubt.
KERNEL(256) screen(const float* __restrict__ rows, i64 n, i64 dim, const float* __restrict__ centre,
                   const float* __restrict__ row_reach, const float* __restrict__ columns, i64 k,
                   const float* __restrict__ floors, const float* __restrict__ point_reach,
                   const float* __restrict__ slack, int* found) {
  __shared__ __align__(16) float left[DEPTH][TILE + 4];
  __shared__ __align__(16) float right[DEPTH][TILE];
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  const i64 first = (i64)blockIdx.x * TILE;
  // Two runs of four, so that a warp's vector loads fall on different banks.
  const auto column = [x](int j) { return j / 4 * 64 + x * 4 + j % 4; };
  const float infinity = __uint_as_float(0x7f800000u);

  Leader leaders[EACH];
#pragma unroll
  for (int i = 0; i < EACH; i++) leaders[i] = {infinity, infinity, 0};

  for (i64 tile = 0; tile < k; tile += TILE) {
    float dots[EACH][EACH] = {}, next_left[EACH], next_right[EACH];
    const auto fetch = [&](i64 d) {
#pragma unroll
      for (int i = 0; i < EACH; i++) {
        const i64 row = first + y + 16 * i;
        next_left[i] = row < n && d + x < dim ? rows[row * dim + d + x] - centre[d + x] : 0;
        next_right[i] = columns[(d + y) * k + tile + x + 16 * i];
      }
    };
    fetch(0);
    for (i64 d = 0; d < dim; d += DEPTH) {
#pragma unroll
      for (int i = 0; i < EACH; i++)
        left[x][y + 16 * i] = next_left[i], right[y][x + 16 * i] = next_right[i];
      __syncthreads();
      if (d + DEPTH < dim) fetch(d + DEPTH);  // on its way while this slice is multiplied
#pragma unroll
      for (int step = 0; step < DEPTH; step++)
#pragma unroll
        for (int i = 0; i < EACH; i++)
#pragma unroll
          for (int j = 0; j < EACH; j++)
            dots[i][j] = fmaf(left[step][y * EACH + i], right[step][column(j)], dots[i][j]);
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      const float reach = row_reach[lesser(first + y * EACH + i, n - 1)];
#pragma unroll
      for (int j = 0; j < EACH; j++) {
        const int point = tile + column(j);
        const float least = fmaf(-reach, point_reach[point], floors[point] - dots[i][j]);
        leaders[i].meet(least, infinity, point);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < EACH; i++) {
    Leader best = leaders[i];
    for (int step = 8; step > 0; step /= 2) {
      const float least = __shfl_xor_sync(WARP, best.least, step);
      const float second = __shfl_xor_sync(WARP, best.second, step);
      best.meet(least, second, __shfl_xor_sync(WARP, best.point, step));
    }
    const i64 row = first + y * EACH + i;
    if (x > 0 || row >= n) continue;
    const float error = row_reach[row] * point_reach[best.point] + slack[best.point];
    found[row] = best.least + 2 * error < best.second ? best.point : -1;
  }
}

// A `LaneGroup` for each of `scores`, which is (n, width): the rows `picks` against the points
// that are listed in their groups' rows of `candidates`, or with no `groups`, against all.
KERNEL(256) score_exactly(const float* __restrict__ rows, const i64* picks, i64 n, i64 dim,
                          const float* __restrict__ points, const int* groups,
                          const int* candidates, i64 width, i64 dot, i64 lanes, double* scores) {
  const LaneGroup group(lanes);
  const bool busy = group.item < n * width;
  double score = 0;
  if (busy) {
    const i64 row = picks[group.item / width], place = group.item % width;
    const i64 point = groups ? candidates[groups[row] * width + place] : place;
    for (i64 d = group.member; d < dim; d += group.size) {
      const double a = rows[row * dim + d], b = points[point * dim + d];
      score = dot ? fma(-a, b, score) : fma(a - b, a - b, score);
    }
  }
  score = group.sum(score);
  if (busy && group.member == 0) scores[group.item] = score;
}
