// Lets a host compiler build the CUDA sources, and runs a kernel's threads one after another.
// It includes no header, which would take longer to compile than a kernel.

#define __device__
#define __global__
#define __launch_bounds__(...)

static struct { unsigned x; } threadIdx, blockIdx;

template <class To, class From> To same_bits(From from) { return __builtin_bit_cast(To, from); }
inline unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return same_bits<float>(x); }
inline float from_half(unsigned short x) { return same_bits<_Float16>(x); }
inline unsigned short to_half(float x) { return same_bits<unsigned short>(_Float16(x)); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float fast_exp2(float x) { return __builtin_exp2f(x); }
inline double exp2(double x) { return __builtin_exp2(x); }
template <class T> T fabs(T x) { return x < 0 ? -x : x; }
template <class T> T fmax(T a, T b) { return a > b ? a : b; }

// The format character of Python's struct module: d for a double, q for a pointer or an integer.
template <class T> constexpr char FORMAT = sizeof(T) != 8 ? '?' : __is_same(T, double) ? 'd' : 'q';

template <class... Args> struct Call {
  Call(void (*kernel)(Args...), Args... args) { kernel(args...); }
};

template <class... Args>
bool run(void (*kernel)(Args...), unsigned blocks, unsigned threads, const char* format, const unsigned long long* args) {
  const char expected[] = {FORMAT<Args>..., 0};
  if (__builtin_strcmp(expected, format)) return false;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
      const unsigned long long* next = args;
      Call<Args...>{kernel, same_bits<Args>(*next++)...};  // Braces evaluate from left to right.
    }
  return true;
}
