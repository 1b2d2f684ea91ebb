/* What arithmetic.h and body.h need of C and of the runtime's headers, in OpenCL C. */
#include <tsr_view.h>

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define GLOBAL __global
#define INT64_MAX LONG_MAX
#define INT64_MIN LONG_MIN
#define fabsf fabs
#undef mix /* OpenCL has a function of this name */
#define mix mix_bits

static float tsr_f16_to_float(ushort bits) {
    return vload_half(0, (const half *)&bits);
}

static ushort tsr_f16_from_float(float value) {
    ushort bits;
    vstore_half(value, 0, (half *)&bits);
    return bits;
}

static float tsr_bf16_to_float(ushort bits) {
    return as_float((uint)bits << 16);
}

static float tsr_f8_e5m2_to_float(uchar bits) {
    return tsr_f16_to_float((ushort)(bits << 8));
}

static float tsr_f8_e4m3_to_float(uchar bits) {
    if ((bits & 0x7f) == 0x7f) return NAN;
    return tsr_f16_to_float((ushort)((bits & 0x80) << 8 | (bits & 0x7f) << 7)) * 256;
}

/* The programs store only values that their types hold exactly, so these need not round. */

static ushort tsr_bf16_from_float(float value) {
    return (ushort)(as_uint(value) >> 16);
}

static uchar tsr_f8_e5m2_from_float(float value) {
    return (uchar)(tsr_f16_from_float(value) >> 8);
}

static uchar tsr_f8_e4m3_from_float(float value) {
    ushort bits = tsr_f16_from_float(value / 256);
    return isnan(value) ? 0x7f : (uchar)((bits >> 8 & 0x80) | (bits >> 7 & 0x7f));
}
