// Polynomials for exp and log, highest power first. From tools/make_coefficients.py.
#pragma once
// clang-format off
#define EXP_F32 \
    0x1.6d43b0p-10f, \
    0x1.123e1cp-7f, \
    0x1.5554e8p-5f, \
    0x1.55547cp-3f, \
    0x1.000000p-1f, \
    0x1.000000p+0f, \
    0x1.000000p+0f
#define QUICK_EXP_F32 \
    0x1.120be2p-7f, \
    0x1.570c78p-5f, \
    0x1.5554dcp-3f, \
    0x1.fffe58p-2f, \
    0x1.000000p+0f, \
    0x1.000000p+0f
#define EXP_F64 \
    0x1.af4e554377204p-26, \
    0x1.28a321f9f0475p-22, \
    0x1.71de01fdbf9cap-19, \
    0x1.a019a60cd99d3p-16, \
    0x1.a01a01abf85abp-13, \
    0x1.6c16c17f6130bp-10, \
    0x1.11111111100bep-7, \
    0x1.5555555552043p-5, \
    0x1.5555555555557p-3, \
    0x1.0000000000005p-1, \
    0x1.0000000000000p+0, \
    0x1.0000000000000p+0
#define ATANH_F32 \
    0x1.2ee610p-2f, \
    0x1.997c30p-2f, \
    0x1.55555cp-1f
#define ATANH_F64 \
    0x1.2b584aae78a57p-3, \
    0x1.39fe606542ddep-3, \
    0x1.7462b4ab2ef6bp-3, \
    0x1.c71c62e5800a1p-3, \
    0x1.2492492df148dp-2, \
    0x1.99999999952e2p-2, \
    0x1.5555555555558p-1
