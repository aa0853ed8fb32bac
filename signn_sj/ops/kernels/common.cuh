// Shared by all kernels. Compile-time constants:
//   SCALAR       the element type in memory
//   WIDTH        the number of channels
//   VEC          the channels of one thread; it divides WIDTH
//   SPAN         the loop iterations whose loads are all issued before the first is used
//   BLOCK, MIN_BLOCKS  the launch bounds
//   HAS_<NAME>   whether the pointer argument <name> is not null
// No kernel needs a header, a barrier or shared memory, so a host compiler can build it for tests.

using index_t = long long;

#ifdef __CUDA_ARCH__
__device__ inline float from_half(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
__device__ inline unsigned short to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
// One instruction each, within 2 ulp.
__device__ inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#endif

struct float16 {
  unsigned short bits;
  float16() = default;
  __device__ explicit float16(float x) : bits(to_half(x)) {}
  __device__ explicit operator float() const { return from_half(bits); }
};

struct bfloat16 {
  unsigned short bits;
  bfloat16() = default;
  __device__ explicit bfloat16(float x) {  // Rounds to nearest, ties to even.
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const unsigned wide = __float_as_uint(x);
    bits = x != x ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
  }
  __device__ explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

using float32 = float;
using float64 = double;
template <class T> struct Wide { using type = float; };
template <> struct Wide<double> { using type = double; };

using scalar = SCALAR;
using real = Wide<scalar>::type;  // The type of all state and arithmetic.

constexpr real LOG2_E = real(1.4426950408889634);
constexpr int THREADS_PER_ROW = WIDTH / VEC;

__device__ inline double fast_reciprocal(double x) { return 1 / x; }
__device__ inline double fast_exp2(double x) { return exp2(x); }

// The compiler never contracts this product into a fused multiply-add.
__device__ inline float multiply_rounded(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double multiply_rounded(double a, double b) { return __dmul_rn(a, b); }

#define UNROLL _Pragma("unroll")
#define FOR_CHANNELS(i) UNROLL for (int i = 0; i < VEC; ++i)
#define FOR_SPAN(k, count) UNROLL for (int k = 0; k < SPAN; ++k) if (k < (count))
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK, MIN_BLOCKS)

template <class T> struct alignas(VEC * sizeof(T) < 16 ? VEC * sizeof(T) : 16) Vector {
  T item[VEC];
  __device__ T& operator[](int i) { return item[i]; }
  __device__ real operator()(int i) const { return real(item[i]); }
};
using Reals = Vector<real>;
using Scalars = Vector<scalar>;

// Values keep their stored type: a conversion here would wait for the load.
template <class T> __device__ inline Vector<T> load(const T* source) {
  return *reinterpret_cast<const Vector<T>*>(source);
}

template <class T> __device__ inline void store(T* target, const Reals& values) {
  Vector<T> converted;
  FOR_CHANNELS(i) converted[i] = T(values(i));
  *reinterpret_cast<Vector<T>*>(target) = converted;
}

__device__ inline Reals broadcast(real value) {
  Reals values;
  FOR_CHANNELS(i) values[i] = value;
  return values;
}

// Consecutive threads cover the channels of one work item, such as a node.
struct Thread {
  index_t item;
  int channel;
};

__device__ inline Thread get_thread() {
  const unsigned long long index = (unsigned long long)blockIdx.x * BLOCK + threadIdx.x;
  return {index_t(index / THREADS_PER_ROW), int(index % THREADS_PER_ROW) * VEC};
}
