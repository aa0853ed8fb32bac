// The leaky sum; ../leaky.py documents the arguments. A thread owns VEC channels of one key.
// Only one multiply-add a row depends on the row before, so a long key runs at the rate of its loads.

__device__ inline Reals load_log2_rate(const scalar* rate) {
  const Scalars stored = load(rate);
  Reals log2_rate;
  FOR_CHANNELS(i) log2_rate[i] = -LOG2_E * stored(i);
  return log2_rate;
}

KERNEL leaky_forward(const scalar* __restrict__ x, const scalar* __restrict__ dt, const scalar* __restrict__ rate,
                     const index_t* __restrict__ first, const index_t* __restrict__ base,
                     scalar* __restrict__ y, index_t steps, index_t keys) {
  const auto [key, channel] = get_thread();
  if (key >= keys) return;
  const Reals log2_rate = load_log2_rate(rate + channel);
  const index_t first_row = base[key] + first[key], stop = base[key] + steps;
  Reals total{};
  for (index_t row = first_row; row < stop; row += SPAN) {
    const int count = int(stop - row);
    Scalars added[SPAN]{};
    scalar elapsed[SPAN]{};
    FOR_SPAN(k, count) added[k] = load(x + (row + k) * WIDTH + channel), elapsed[k] = dt[row + k];
    if (row == first_row) elapsed[0] = scalar(0.f);
    FOR_SPAN(k, count) {
      FOR_CHANNELS(i) total[i] = total(i) * fast_exp2(log2_rate(i) * real(elapsed[k])) + added[k](i);
      store(y + (row + k) * WIDTH + channel, total);
    }
  }
}

// A thread visits every `part_count`-th key, and sums the gradient of `rate` in registers.
KERNEL leaky_backward(const scalar* __restrict__ y, const scalar* __restrict__ dt, const scalar* __restrict__ rate,
                      const index_t* __restrict__ first, const index_t* __restrict__ base,
                      const scalar* __restrict__ grad_y, scalar* __restrict__ grad_x,
                      real* __restrict__ grad_rate, index_t steps, index_t keys, index_t part_count) {
  const auto [part, channel] = get_thread();
  if (part >= part_count) return;
  const Reals log2_rate = load_log2_rate(rate + channel);
  Reals rate_sum{};
  for (index_t key = part; key < keys; key += part_count) {
    const index_t first_row = base[key] + first[key];
    Reals carried{};
    for (index_t row = base[key] + steps - 1; row >= first_row; row -= SPAN) {
      const int earlier_count = int(row - first_row);
      Scalars grad[SPAN]{}, previous[SPAN]{};
      scalar elapsed[SPAN]{};
      FOR_SPAN(k, earlier_count + 1) grad[k] = load(grad_y + (row - k) * WIDTH + channel);
      FOR_SPAN(k, earlier_count) previous[k] = load(y + (row - k - 1) * WIDTH + channel), elapsed[k] = dt[row - k];
      FOR_SPAN(k, earlier_count + 1) {
        FOR_CHANNELS(i) carried[i] += grad[k](i);
        store(grad_x + (row - k) * WIDTH + channel, carried);
        if (k < earlier_count) FOR_CHANNELS(i) {
          carried[i] *= fast_exp2(log2_rate(i) * real(elapsed[k]));
          rate_sum[i] -= carried(i) * previous[k](i) * real(elapsed[k]);
        }
      }
    }
  }
  store(grad_rate + part * WIDTH + channel, rate_sum);
}
