// Lengths, residuals and cluster sums. A `LaneGroup` has one row, or one sub-vector of a row.

// With `origin`, lengths are measured from there.
KERNEL(256) squared_lengths(const float* rows, i64 n, i64 dim, const float* origin, i64 lanes,
                            double* out) {
  const LaneGroup group(lanes);
  double square = 0;
  for (i64 d = group.member; d < dim && group.item < n; d += group.size) {
    const double value = (double)rows[group.item * dim + d] - (origin ? origin[d] : 0);
    square = fma(value, value, square);
  }
  square = group.sum(square);
  if (group.item < n && group.member == 0) out[group.item] = square;
}

KERNEL(256) residuals(const float* rows, const i64* picks, const int* labels,
                      const float* centroids, i64 n, i64 m, i64 k, i64 width, i64 lanes,
                      float* out) {
  const LaneGroup group(lanes);
  if (group.item >= n * m) return;
  const i64 part = group.item % m, from = picks[group.item / m] * m + part;
  const i64 slot = part * k + labels[group.item];
  for (i64 d = group.member; d < width; d += group.size)
    out[group.item * width + d] = rows[from * width + d] - centroids[slot * width + d];
}

// The first pass of the sums finds each sub-vector's squared distance, and each cluster's count
// and greatest distance. Doubles that are not negative are ordered as their bits are.
KERNEL(256) measure(const float* rows, const int* labels, const float* centroids, i64 n, i64 m,
                    i64 k, i64 width, i64 lanes, double* squares, i64* count, double* reach) {
  const LaneGroup group(lanes);
  const bool busy = group.item < n * m;
  const i64 slot = busy ? group.item % m * k + labels[group.item] : 0;
  double square = 0;
  for (i64 d = group.member; d < width && busy; d += group.size) {
    const double step = rows[group.item * width + d] - centroids[slot * width + d];
    square = fma(step, step, square);
  }
  square = group.sum(square);
  if (!busy || group.member > 0) return;
  squares[group.item] = square;
  atomicAdd((u64*)&count[slot], 1ull);
  atomicMax((u64*)&reach[slot], bits_of(square));
}

// The second pass adds in fixed point, where the order of additions makes no difference. `scales`
// is (2, m * k), for offsets and for errors, and leaves room for the sum of all rows.
KERNEL(256) add_up(const float* rows, const int* labels, const float* centroids, i64 n, i64 m,
                   i64 k, i64 width, i64 lanes, const double* squares, const double* reach,
                   const double* scales, i64* offset, i64* error, i64* farthest) {
  const LaneGroup group(lanes);
  if (group.item >= n * m) return;
  const i64 slot = group.item % m * k + labels[group.item];
  const double scale = scales[slot];
  for (i64 d = group.member; d < width; d += group.size) {
    const double step = rows[group.item * width + d] - centroids[slot * width + d];
    atomicAdd((u64*)&offset[slot * width + d], (u64)llrint(step * scale));
  }
  if (group.member > 0) return;
  atomicAdd((u64*)&error[slot], (u64)llrint(squares[group.item] * scales[m * k + slot]));
  if (squares[group.item] == reach[slot]) atomicMin((u64*)&farthest[slot], (u64)(group.item / m));
}
