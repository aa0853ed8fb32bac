// BLIF over all steps; ../blif_arguments.py documents the arguments. A thread owns VEC channels of a node.
// Further compile-time constants: IS_BACKWARD, GATED, BIDIRECTIONAL, DETACH_RESET, SURROGATE, and
// CHECKPOINT_INTERVAL, which is the backward kernel's SPAN and a multiple of the forward kernel's.

constexpr int X_WIDTH = GATED ? 2 * WIDTH : WIDTH;
constexpr real FLOOR = real(THRESHOLD_FLOOR);

#define SHARED_PARAMETERS                                                                      \
  const scalar *__restrict__ x, const real *__restrict__ tau, const real *__restrict__ gamma,  \
      const real *__restrict__ rate, const real *__restrict__ v0,                              \
      const real *__restrict__ theta0, const real *__restrict__ pace,                          \
      const real *__restrict__ dt, const index_t *__restrict__ first,                          \
      const index_t *__restrict__ base, const real *__restrict__ masks,                        \
      const index_t *__restrict__ picks
#define SCALAR_PARAMETERS index_t steps, index_t nodes, double v_reset, double v_rest, double theta_rest

__device__ inline real sigmoid(real x) { return fast_reciprocal(1 + fast_exp2(-LOG2_E * x)); }

// The rows of one node: `length` of them from `first_row`, at a distance of `stride`.
struct Sequence {
  index_t node, node_count, first_row, stride;
  int length;

  __device__ Sequence(index_t node, index_t node_count, index_t steps, const index_t* first, const index_t* base)
      : node(node), node_count(node_count), stride(HAS_BASE ? 1 : node_count) {
    const index_t first_step = HAS_FIRST ? first[node] : 0;
    first_row = (HAS_BASE ? base[node] : node) + first_step * stride;
    length = int(steps - first_step);
  }

  // The offset in `checkpoints` of v before the node's step t > 0. Theta follows at WIDTH.
  __device__ index_t locate_checkpoint(unsigned t) const {
    const index_t index = HAS_BASE ? (unsigned long long)(first_row + t) / CHECKPOINT_INTERVAL
                                   : (t / CHECKPOINT_INTERVAL - 1) * node_count + node;
    return index * 2 * WIDTH;
  }
};

// The inputs of up to SPAN consecutive steps.
struct SpanInputs {
  Scalars current[SPAN], gate[SPAN];
  Reals mask[SPAN];
  real elapsed[SPAN];

  __device__ void load_rows(const scalar* x, const real* dt, const real* masks, const index_t* picks,
                            index_t row, index_t stride, int channel, int count) {
    int pick[SPAN]{};
    x += row * X_WIDTH + channel;
    FOR_SPAN(k, count) {
      if (HAS_MASKS) pick[k] = int(picks[row + k * stride]);
      if (HAS_DT) elapsed[k] = dt[row + k * stride];
      current[k] = load(x + k * stride * X_WIDTH);
      if (GATED) gate[k] = load(x + k * stride * X_WIDTH + WIDTH);
    }
    if (HAS_MASKS) FOR_SPAN(k, count) mask[k] = load(masks + channel + pick[k] * WIDTH);
  }
};

// Each product of the recurrence is rounded, as in torch, so that spikes match bit for bit.
struct Neuron {
  Reals tau, gamma, log2_rate, pace;
  real v_reset;

  __device__ Neuron(const real* tau, const real* gamma, const real* rate, const real* pace, int channel, real v_reset)
      : tau(load(tau + channel)), gamma(load(gamma + channel)), v_reset(v_reset) {
    if (!HAS_DT) return;
    this->pace = load(pace + channel);
    log2_rate = load(rate + channel);
    FOR_CHANNELS(i) log2_rate[i] *= -LOG2_E;
  }

  // The elapsed time in time units, less the one unit that the step itself accounts for.
  __device__ real get_extra_time(int i, real dt) const { return dt * pace(i) - 1; }
  __device__ real get_retention(int i, real dt) const { return fast_exp2(log2_rate(i) * get_extra_time(i, dt)); }
  __device__ real leak(int i, real v, real dt) const { return v + (v_reset - v) * (1 - get_retention(i, dt)); }
  __device__ real get_drive(real v, real x) const { return v_reset - v + x; }
  __device__ real charge(int i, real v, real drive) const { return v + multiply_rounded(tau(i), drive); }
  __device__ bool fires(real u, real theta) const { return (BIDIRECTIONAL ? fabs(u) : u) >= theta; }

  // The next threshold, before the floor.
  __device__ real adapt(int i, real theta, bool fired) const {
    const real decayed = multiply_rounded(gamma(i), theta);
    return fired ? decayed + (1 - gamma(i)) : decayed;
  }

  __device__ bool fire_and_reset(int i, real u, Reals& v, Reals& theta) const {
    const bool fired = fires(u, theta(i));
    v[i] = fired ? v_reset : u;
    theta[i] = fmax(adapt(i, theta(i), fired), FLOOR);
    return fired;
  }
};

#if !IS_BACKWARD

KERNEL blif_forward(SHARED_PARAMETERS, scalar* __restrict__ out, real* __restrict__ v1,
                    real* __restrict__ theta1, real* __restrict__ u_seq, real* __restrict__ theta_seq,
                    real* __restrict__ checkpoints, SCALAR_PARAMETERS) {
  const auto [node, channel] = get_thread();
  if (node >= nodes) return;
  const Neuron neuron(tau, gamma, rate, pace, channel, real(v_reset));
  const Sequence sequence(node, nodes, steps, first, base);
  const index_t cell = node * WIDTH + channel, stride = sequence.stride;
  Reals v = HAS_V0 ? load(v0 + cell) : broadcast(real(v_rest));
  Reals theta = HAS_THETA0 ? load(theta0 + cell) : broadcast(real(theta_rest));
  for (int t = 0; t < sequence.length; t += SPAN) {
    const index_t row = sequence.first_row + t * stride;
    const int count = sequence.length - t;
    SpanInputs inputs{};
    inputs.load_rows(x, dt, masks, picks, row, stride, channel, count);
    if (HAS_CHECKPOINTS && t && t % CHECKPOINT_INTERVAL == 0) {
      real* checkpoint = checkpoints + sequence.locate_checkpoint(t) + channel;
      store(checkpoint, v);
      store(checkpoint + WIDTH, theta);
    }
    FOR_SPAN(k, count) {
      const index_t offset = row * WIDTH + channel + k * stride * WIDTH;
      if (HAS_THETA_SEQ) store(theta_seq + offset, theta);
      Reals u, y;
      FOR_CHANNELS(i) {
        if (HAS_DT) v[i] = neuron.leak(i, v(i), inputs.elapsed[k]);
        u[i] = neuron.charge(i, v(i), neuron.get_drive(v(i), inputs.current[k](i)));
        real amplitude = GATED ? sigmoid(inputs.gate[k](i)) : 1;
        if (HAS_MASKS) amplitude *= inputs.mask[k](i);
        y[i] = real(neuron.fire_and_reset(i, u(i), v, theta)) * amplitude;
      }
      if (HAS_U_SEQ) store(u_seq + offset, u);
      store(out + offset, y);
    }
  }
  if (HAS_V1) store(v1 + cell, v);
  if (HAS_THETA1) store(theta1 + cell, theta);
}

#else

// The surrogate gradient of a spike at `distance` from its threshold.
struct Surrogate {
  real alpha, inverse_peak, curvature;

  __device__ explicit Surrogate(real alpha)
      : alpha(alpha), inverse_peak(2 * fast_reciprocal(alpha)), curvature(real(4.934802200544679) * alpha) {}

  __device__ real get_slope(real distance) const {
    // ATan: alpha / 2 / (1 + (pi / 2 * alpha * distance) ** 2); 4.93 is pi ** 2 / 2.
    if (SURROGATE == ATAN) return fast_reciprocal(inverse_peak + curvature * (distance * distance));
    const real s = sigmoid(alpha * distance);
    return alpha * s * (1 - s);
  }
};

template <int N> struct Constant { static constexpr int value = N; };

// From a node's last span to its first, the states of a span are recomputed from its checkpoint
// into registers and differentiated. A thread visits every `part_count`-th node and sums the
// parameter gradients in registers. Nothing is added atomically, so results repeat exactly.
KERNEL blif_backward(SHARED_PARAMETERS, const real* __restrict__ checkpoints, const real* __restrict__ slopes,
                     const scalar* __restrict__ grad_out, const real* __restrict__ grad_v1,
                     const real* __restrict__ grad_theta1, const real* __restrict__ grad_u,
                     scalar* __restrict__ grad_x, real* __restrict__ grad_v0, real* __restrict__ grad_theta0,
                     real* __restrict__ grad_params, SCALAR_PARAMETERS, double alpha, index_t row_count,
                     index_t part_count) {
  const auto [part, channel] = get_thread();
  if (part >= part_count) return;
  const Neuron neuron(tau, gamma, rate, pace, channel, real(v_reset));
  const Surrogate surrogate{real(alpha)};
  Reals grad_tau{}, grad_gamma{}, grad_rate{};
  for (index_t node = part; node < nodes; node += part_count) {
    const Sequence sequence(node, nodes, steps, first, base);
    const index_t cell = node * WIDTH + channel, stride = sequence.stride;
    Reals grad_v = HAS_GRAD_V1 ? load(grad_v1 + cell) : Reals{};
    Reals grad_theta = HAS_GRAD_THETA1 ? load(grad_theta1 + cell) : Reals{};
    for (int t = (sequence.length + SPAN - 1u) / SPAN * SPAN - SPAN; t >= 0; t -= SPAN) {
      const index_t row = sequence.first_row + t * stride, offset = row * WIDTH + channel;
      const int count = sequence.length - t;
      Reals v, theta;
      if (t) {
        const real* checkpoint = checkpoints + sequence.locate_checkpoint(t) + channel;
        v = load(checkpoint);
        theta = load(checkpoint + WIDTH);
      } else {
        v = HAS_V0 ? load(v0 + cell) : broadcast(real(v_rest));
        theta = HAS_THETA0 ? load(theta0 + cell) : broadcast(real(theta_rest));
      }
      Scalars grad_y[SPAN]{};
      FOR_SPAN(k, count) grad_y[k] = load(grad_out + offset + k * stride * WIDTH);
      SpanInputs inputs{};
      inputs.load_rows(x, dt, masks, picks, row, stride, channel, count);
      scalar* grad_row = grad_x + row * X_WIDTH + channel;

      // Recomputes step k, recurses into the later steps, and then differentiates step k.
      const auto visit_step = [&](auto step, const auto& visit_next) -> void {
        constexpr int k = decltype(step)::value;
        const Reals threshold = theta;
        Reals distance_to_rest, drive, u, grad_spike, grad_gate, grad_current;
        FOR_CHANNELS(i) {
          if (HAS_DT) v[i] = neuron.leak(i, v(i), inputs.elapsed[k]);
          distance_to_rest[i] = neuron.v_reset - v(i);
          drive[i] = neuron.get_drive(v(i), inputs.current[k](i));
          u[i] = neuron.charge(i, v(i), drive(i));
          const bool fired = neuron.fire_and_reset(i, u(i), v, theta);
          const real gate = GATED ? sigmoid(inputs.gate[k](i)) : 1;
          grad_spike[i] = grad_y[k](i) * gate * (HAS_MASKS ? inputs.mask[k](i) : 1);
          grad_gate[i] = fired ? grad_spike(i) - grad_spike(i) * gate : 0;
        }
        if (GATED) store(grad_row + k * stride * X_WIDTH + WIDTH, grad_gate);

        if constexpr (k + 1 < SPAN) if (k + 1 < count) visit_next(Constant<k + 1>{}, visit_next);

        const index_t step_offset = offset + k * stride * WIDTH;
        FOR_CHANNELS(i) {
          const bool fired = neuron.fires(u(i), threshold(i));
          const real grad_next = neuron.adapt(i, threshold(i), fired) >= FLOOR ? grad_theta(i) : 0;
          const real above = HAS_SLOPES ? slopes[step_offset + i] : surrogate.get_slope(u(i) - threshold(i));
          const real below = !BIDIRECTIONAL ? 0
                             : HAS_SLOPES   ? slopes[row_count * WIDTH + step_offset + i]
                                            : surrogate.get_slope(u(i) + threshold(i));
          real grad_fired = grad_spike(i) + grad_next * (1 - neuron.gamma(i));
          if (!DETACH_RESET) grad_fired += grad_v(i) * (neuron.v_reset - u(i));
          real grad_charged = (fired ? 0 : grad_v(i)) + grad_fired * (above - below);
          if (HAS_GRAD_U) grad_charged += grad_u[step_offset + i];
          grad_theta[i] = grad_next * neuron.gamma(i) - grad_fired * (above + below);
          grad_current[i] = grad_charged * neuron.tau(i);
          grad_v[i] = grad_charged - grad_current(i);
          grad_tau[i] += grad_charged * drive(i);
          grad_gamma[i] += grad_next * (fired ? threshold(i) - 1 : threshold(i));
          if (HAS_DT) {
            grad_rate[i] += grad_v(i) * distance_to_rest(i) * neuron.get_extra_time(i, inputs.elapsed[k]);
            grad_v[i] *= neuron.get_retention(i, inputs.elapsed[k]);
          }
        }
        store(grad_row + k * stride * X_WIDTH, grad_current);
      };
      visit_step(Constant<0>{}, visit_step);
    }
    if (HAS_GRAD_V0) store(grad_v0 + cell, grad_v);
    if (HAS_GRAD_THETA0) store(grad_theta0 + cell, grad_theta);
  }
  grad_params += part * (HAS_DT ? 3 : 2) * WIDTH + channel;
  store(grad_params, grad_tau);
  store(grad_params + WIDTH, grad_gamma);
  if (HAS_DT) store(grad_params + 2 * WIDTH, grad_rate);
}

#endif
