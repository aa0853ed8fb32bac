// Neighbour aggregation; ../messages.py defines it. A thread sums VEC channels of one slot of one
// row in registers, so nothing is added atomically.
//
// A hub would keep its threads busy long after all others. So the messages are cut into segments of
// SEGMENT_SIZE, and a first launch with SUMS_SEGMENTS writes the sum of each segment that belongs to
// a single node to `segment_sums` [segments, steps, OUT_SLOTS, WIDTH]. The second launch adds those.
// Further compile-time constants: TRANSPOSED, X_SLOTS, OUT_SLOTS and SCALE_COLUMNS.

// The node whose messages include the one at `index`, if any node's do.
__device__ inline index_t find_owner(const index_t* ptr, index_t nodes, index_t index) {
  index_t low = 0;
  for (index_t high = nodes; high - low > 1;) {
    const index_t middle = (low + high) / 2;
    (ptr[middle] <= index ? low : high) = middle;
  }
  return low;
}

KERNEL aggregate(const scalar* __restrict__ x, scalar* __restrict__ out, const index_t* __restrict__ ptr,
                 const int* __restrict__ other, const short* __restrict__ start, const short* __restrict__ stop,
                 const short* __restrict__ column, const float* __restrict__ weight, const float* __restrict__ fresh,
                 const index_t* __restrict__ first, const index_t* __restrict__ base,
                 const index_t* __restrict__ other_base, const float* __restrict__ scale,
                 real* __restrict__ segment_sums, index_t origin, index_t stride, index_t steps, index_t nodes,
                 index_t item_count) {
  const auto [item, channel] = get_thread();
  if (item >= item_count) return;
  const int slot = item % OUT_SLOTS, t = item / OUT_SLOTS % steps;
  const index_t group = item / OUT_SLOTS / steps;  // A segment or a node.
  const index_t node = SUMS_SEGMENTS ? find_owner(ptr, nodes, group * SEGMENT_SIZE) : group;
  if (t < first[node]) return;
  const int snapshot = int(origin + t * stride);
  const index_t target = base[node] + t, begin = ptr[node], end = ptr[node + 1];
  Reals sum{};

  const auto add_messages = [&, channel = channel](index_t index, index_t limit) {
    for (; index < limit; index += SPAN) {
      bool is_used[SPAN];
      index_t source[SPAN];
      int scale_column[SPAN], relation_slot[SPAN];
      float factor[SPAN], fresh_factor[SPAN];
      Scalars sent[SPAN];
      // Each loop issues its loads together, and depends on those of the loop before.
      FOR_SPAN(k, SPAN) {
        const index_t i = index + k < limit ? index + k : index;
        scale_column[k] = column[i];
        relation_slot[k] = (scale_column[k] + COLUMNS_PER_RELATION - 1) / COLUMNS_PER_RELATION;
        is_used[k] = (index + k < limit) & (start[i] <= snapshot) & (snapshot < stop[i]) &
                     (TRANSPOSED || relation_slot[k] == slot);
        source[k] = other[i];
        factor[k] = weight[i];
        fresh_factor[k] = snapshot == start[i] ? fresh[i] : 0;
      }
      FOR_SPAN(k, SPAN) source[k] = is_used[k] ? other_base[source[k]] + t : 0;
      FOR_SPAN(k, SPAN) {
        const float* shares = scale + (TRANSPOSED ? source[k] : target) * SCALE_COLUMNS + scale_column[k];
        const index_t offset = (source[k] * X_SLOTS + (TRANSPOSED ? relation_slot[k] : 0)) * WIDTH + channel;
        sent[k] = is_used[k] ? load(x + offset) : Scalars{};
        const float share = is_used[k] ? shares[0] : 0;
        const float fresh_share = is_used[k] && fresh_factor[k] != 0 ? shares[1] : 0;
        factor[k] = factor[k] * share + fresh_factor[k] * fresh_share;
      }
      FOR_SPAN(k, SPAN) FOR_CHANNELS(i) sum[i] += factor[k] * sent[k](i);
    }
  };

  // The node's whole segments are those from `first_segment` up to `stop_segment`.
  const index_t first_segment = (begin + SEGMENT_SIZE - 1) / SEGMENT_SIZE, stop_segment = end / SEGMENT_SIZE;
  if (SUMS_SEGMENTS) {
    if (group < first_segment || group >= stop_segment) return;
    add_messages(group * SEGMENT_SIZE, (group + 1) * SEGMENT_SIZE);
    store(segment_sums + item * WIDTH + channel, sum);
    return;
  }
  index_t remaining = begin;
  if (HAS_SEGMENT_SUMS && first_segment < stop_segment) {
    add_messages(begin, first_segment * SEGMENT_SIZE);
#pragma unroll 8
    for (index_t segment = first_segment; segment < stop_segment; ++segment) {
      const Reals partial = load(segment_sums + ((segment * steps + t) * OUT_SLOTS + slot) * WIDTH + channel);
      FOR_CHANNELS(i) sum[i] += partial(i);
    }
    remaining = stop_segment * SEGMENT_SIZE;
  }
  add_messages(remaining, end);
  store(out + (target * OUT_SLOTS + slot) * WIDTH + channel, sum);
}
