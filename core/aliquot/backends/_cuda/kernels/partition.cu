// A stable partition into a few parts.

constexpr int MOST_PARTS = 256;

// A warp for each chunk of keys. `places` is (parts, chunks). Without `moved`, it comes as zeros
// and leaves as counts. With `moved`, it says where each chunk's share of each part begins.
KERNEL(256) deal(const i64* values, const int* keys, i64 n, i64 parts, i64 chunks, i64* places,
                 i64* moved) {
  __shared__ i64 next[8][MOST_PARTS];
  const i64 chunk = thread_number() / 32, length = (n + chunks - 1) / chunks;
  if (chunk >= chunks) return;
  for (int p = lane(); p < parts; p += 32) next[warp()][p] = places[p * chunks + chunk];
  __syncwarp();
  const i64 last = lesser((chunk + 1) * length, n);
  for (i64 first = chunk * length; first < last; first += 32) {
    const i64 i = first + lane(), place = take_place(next[warp()], i < last ? keys[i] : -1);
    if (moved && i < last) moved[place] = values[i];
  }
  if (moved) return;
  for (int p = lane(); p < parts; p += 32) places[p * chunks + chunk] = next[warp()][p];
}
