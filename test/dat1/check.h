/* Assertions for the C programs of this folder. Include a udat.h first. */
#pragma once

#include <stdlib.h>

static inline void check(int holds, const char* text, int line) {
    if (!holds) {
        fprintf(stderr, "DAT %d.%d, line %d: %s\n", DAT_VERSION_MAJOR, DAT_VERSION_MINOR, line, text);
        exit(1);
    }
}

static inline void check_result(DAT_RETURN found, DAT_RETURN expected, const char* text, int line) {
    if (found != expected)
        fprintf(stderr, "returned %#x, not %#x\n", found, expected);
    check(found == expected, text, line);
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) check_result(call, DAT_SUCCESS, #call, __LINE__)
#define FAILS(call, code) check_result(call, DAT_CLASS_ERROR | (code), #call, __LINE__)
