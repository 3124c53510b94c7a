// Philox4x32-10, and the rows and ids that it chooses.

struct Words {
  u32 at[4];
};

HELPER Words philox(u64 position, u64 step, u64 key) {
  u32 a = position, b = position >> 32, c = step, d = step >> 32, low = key, high = key >> 32;
#pragma unroll
  for (int round = 0; round < 10; round++) {
    const u64 p = (u64)a * 0xD2511F53u, q = (u64)c * 0xCD9E8D57u;
    a = (q >> 32) ^ b ^ low, b = q, c = (p >> 32) ^ d ^ high, d = p;
    low += 0x9E3779B9u, high += 0xBB67AE85u;
  }
  return {{a, b, c, d}};
}

// A thread for each position.
KERNEL(256) random_words(const i64* positions, i64 n, u64 step, u64 key, u32* out) {
  const i64 i = thread_number();
  if (i >= n) return;
  const Words words = philox(positions[i], step, key);
  for (int w = 0; w < 4; w++) out[4 * i + w] = words.at[w];
}

// A thread for each four rows, and a mark, of a bit a row, for each eight threads. The first mark
// begins at `start` rounded down to 32. `stride` is 0 where all rows have one probability.
KERNEL(256) mark_rows(i64 start, i64 stop, const double* chances, i64 stride, u64 step, u64 key,
                      i64 n_marks, u32* marks, int* counts) {
  const i64 i = thread_number(), position = start / 32 * 8 + i;
  const Words words = philox(position, step, key);
  u32 mark = 0;
#pragma unroll
  for (int w = 0; w < 4; w++) {
    const i64 row = 4 * position + w;
    if (row >= start && row < stop && words.at[w] * 0x1p-32 < chances[(row - start) * stride])
      mark |= 1u << row % 32;
  }
  mark = fold(mark, [](u32 a, u32 b) { return a | b; }, 8);
  if (i % 8 == 0 && i / 8 < n_marks) marks[i / 8] = mark, counts[i / 8] = __popc(mark);
}

// A thread for each mark. `ends` is the running sum of the marks' counts.
KERNEL(256) list_rows(i64 start, const u32* marks, const i64* ends, i64 n_marks, i64* rows) {
  const i64 i = thread_number();
  if (i >= n_marks) return;
  i64 at = ends[i] - __popc(marks[i]);
  for (u32 left = marks[i]; left; left &= left - 1)
    rows[at++] = (start / 32 + i) * 32 + __ffsll(left) - 1;
}

constexpr int TRY_BITS = 36;
enum Kind { UNIFORM, LOG_UNIFORM, ALIAS, TREE };

// Turns 128 random bits into an id, or into -1 if it must be tried again. `bits` is the length of
// `size` for LOG_UNIFORM, and else of `size - 1`. See _reference/candidates.py.
HELPER i64 attempt(i64 kind, u64 size, int bits, const void* values, u64 x, u64 y) {
  if (kind == UNIFORM) return x - x % size > 0 - size ? -1 : (i64)(x % size);
  if (kind == LOG_UNIFORM) {
    const u64 octave = (y & 0xffffffffu) * bits >> 32, mantissa = x >> 2 | 1ull << 62;
    const u64 number = mantissa >> (62 - octave);
    return (y >> 32) * (mantissa >> 31) < SIGN && number <= size ? (i64)number - 1 : -1;
  }
  if (kind == ALIAS) {
    const i64 bucket = ((x >> 32) * size + ((x & 0xffffffffu) * size >> 32)) >> 32;
    const i64 entry = ((const i64*)values)[bucket], mask = (1ll << bits) - 1;
    return ((i64)(y >> 2) | mask) < entry ? bucket : entry & mask;
  }
  const double* sums = (const double*)values;
  double rest = (x >> 11) * 0x1p-53 * sums[1];
  const i64 leaves = 1ll << bits;
  i64 node = 1;
  while (node < leaves) {
    node *= 2;
    if (rest >= sums[node] && sums[node + 1] > 0) rest -= sums[node++];
  }
  return node - leaves;
}

// A thread for each of `n` draws, which are `count` to a set.
KERNEL(256) draw_ids(i64 kind, u64 size, i64 bits, const void* values, u64 step, u64 key,
                     const i64* sets, i64 start, i64 count, i64 n, i64* out) {
  const i64 i = thread_number();
  if (i >= n) return;
  const u64 position = (u64)sets[i / count] << TRY_BITS | (start + i % count);
  i64 id;
  do {
    const Words words = philox(position, step, key++);
    const u64 x = words.at[0] | (u64)words.at[1] << 32, y = words.at[2] | (u64)words.at[3] << 32;
    id = attempt(kind, size, bits, values, x, y);
  } while (id < 0);
  out[i] = id;
}
