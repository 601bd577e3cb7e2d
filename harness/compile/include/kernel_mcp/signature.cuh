// Spells a kernel's parameter types as numbers in a mangled name, which parameters.py reads.
#pragma once

struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

namespace __kernel_mcp {

// An enumerator, because NVRTC gives a static member storage in the module.
template <int N> struct number { enum : int { value = N }; };

template <class T, bool = __is_enum(T)> struct element : number<0> {};
template <class T> struct element<T, true> : element<__underlying_type(T)> {};
template <> struct element<void> : number<1> {};
template <> struct element<bool> : number<2> {};
template <> struct element<char> : number<(char(-1) < 0 ? 3 : 7)> {};
template <> struct element<signed char> : number<3> {};
template <> struct element<short> : number<4> {};
template <> struct element<int> : number<5> {};
template <> struct element<long> : number<6> {};
template <> struct element<long long> : number<6> {};
template <> struct element<unsigned char> : number<7> {};
template <> struct element<unsigned short> : number<8> {};
template <> struct element<unsigned int> : number<9> {};
template <> struct element<unsigned long> : number<10> {};
template <> struct element<unsigned long long> : number<10> {};
template <> struct element<__nv_fp8_e4m3> : number<11> {};
template <> struct element<__nv_fp8_e5m2> : number<12> {};
template <> struct element<__half> : number<13> {};
template <> struct element<__nv_bfloat16> : number<14> {};
template <> struct element<float> : number<15> {};
template <> struct element<double> : number<16> {};

template <class T> struct pointee : element<T> {};
template <class T> struct pointee<const T> : element<T> {};
template <class T> struct pointee<volatile T> : element<T> {};
template <class T> struct pointee<const volatile T> : element<T> {};

template <class T> struct parameter : element<T> {};
template <class T> struct parameter<T*> : number<100 + pointee<T>::value> {};
template <class T> struct parameter<T* __restrict__> : parameter<T*> {};

template <int...> struct codes;
template <class Function> struct signature;
template <class... Ts> struct signature<void(Ts...)> { using type = codes<parameter<Ts>::value...>; };
template <class... Ts> struct signature<void(Ts...) noexcept> : signature<void(Ts...)> {};

// Never defined, so that asking for its name adds nothing to the module.
template <class Codes> __global__ void probe();

}  // namespace __kernel_mcp
