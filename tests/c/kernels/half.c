#include "families.h"
#include "ops/cast.h"

enum { N_HALVES = 65536, SIGN = 0x8000 };

static int mantissa_bits(fp_dtype half) { return half == FP_FLOAT16 ? 10 : 7; }
static int infinity_bits(fp_dtype half) { return half == FP_FLOAT16 ? 0x7c00 : 0x7f80; }

// By the definition of the format, with infinity as the next power of two.
static double magnitude(int bits, fp_dtype half) {
    int width = mantissa_bits(half), exponent = bits >> width, mantissa = bits & ((1 << width) - 1);
    int bias = half == FP_FLOAT16 ? 15 : 127;
    return exponent ? ldexp(mantissa + (1 << width), exponent - bias - width)
                    : ldexp(mantissa, 1 - bias - width);
}

double half_value(uint16_t bits, fp_dtype half) {
    int size = bits & ~SIGN, infinity = infinity_bits(half);
    double value = size < infinity ? magnitude(size, half) : size == infinity ? INFINITY : NAN;
    return bits & SIGN ? -value : value;
}

void *cast(const void *x, fp_dtype from, fp_dtype to, int64_t size) {
    void *out = new_array(size, (size_t)dtype_bytes(to));
    CHECK(fp_cast(&(fp_cast_job){x, out, from, to, size}) == FP_OK);
    return out;
}

static void widen_and_narrow(fp_dtype half, int first, int count) {
    uint16_t *bits = new_array(count, sizeof *bits);
    for (int i = 0; i < count; i++) bits[i] = (uint16_t)(first + i);
    float *wide = cast(bits, half, FP_FLOAT32, count);
    uint16_t *back = cast(wide, FP_FLOAT32, half, count);
    for (int i = 0; i < count; i++) {
        double expected = half_value(bits[i], half);
        CHECK(isnan(expected) ? isnan(wide[i]) && isnan(half_value(back[i], half))
                              : wide[i] == expected && back[i] == bits[i]);
    }
    free_arrays();
}

// The midpoint of each two neighbours, and the floats on either side of it.
static void round_at_midpoints(fp_dtype half, int sign) {
    int count = infinity_bits(half);
    float *x = new_array(3 * count, sizeof *x);
    for (int i = 0; i < count; i++) {
        float middle = (float)((magnitude(i, half) + magnitude(i + 1, half)) / (sign ? -2 : 2));
        x[3 * i] = nextafterf(middle, 0), x[3 * i + 1] = middle,
              x[3 * i + 2] = nextafterf(middle, 2 * middle);
    }
    uint16_t *rounded = cast(x, FP_FLOAT32, half, 3 * count);
    for (int i = 0; i < count; i++, rounded += 3)
        CHECK(rounded[0] == sign + i && rounded[1] == sign + i + i % 2 && rounded[2] == sign + i + 1);
    free_arrays();
}

void test_half_conversions(void) {
    if (dtype != FP_FLOAT32) return;
    for (fp_dtype half = FP_FLOAT16; half <= FP_BFLOAT16; half++) {
        widen_and_narrow(half, 0, N_HALVES);
        for (int count = 1; count <= 40; count++) widen_and_narrow(half, 0x3c00, count);
        round_at_midpoints(half, 0);
        round_at_midpoints(half, SIGN);
        // NaNs whose rounding would carry, or whose set bits would be cut off, and the largest float.
        uint16_t *rounded = cast((uint32_t[]){0xffffffff, 0x7f800001, 0x7f7fffff}, FP_FLOAT32, half, 3);
        CHECK(isnan(half_value(rounded[0], half)) && isnan(half_value(rounded[1], half)));
        CHECK(rounded[2] == infinity_bits(half));
        free_arrays();
    }
}
