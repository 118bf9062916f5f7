/* Reads the .npy files of f32 or i64 that the clients are tested on, and compares results. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <onnxruntime_c_api.h>

#define REQUIRE(condition)                                                    \
    do {                                                                      \
        if (!(condition)) {                                                   \
            fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                          \
        }                                                                     \
    } while (0)

typedef struct {
    char *file; /* The caller frees it. */
    void *data;
    size_t bytes, rank;
    int64_t shape[8];
    ONNXTensorElementDataType type;
} Array;

static char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fseek(file, 0, SEEK_END) == 0);
    *size = ftell(file);
    rewind(file);
    char *contents = (char *)malloc(*size);
    REQUIRE(contents && fread(contents, 1, *size, file) == *size);
    fclose(file);
    return contents;
}

static Array read_array(const char *folder, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.npy", folder, name);
    Array array;
    array.file = read_file(path, &array.bytes);
    size_t start = 10 + (uint8_t)array.file[8] + 256 * (uint8_t)array.file[9];
    array.file[start - 1] = '\0';
    array.data = array.file + start;
    array.bytes -= start;

    char *header = array.file + 10;
    REQUIRE(strstr(header, "<f4") || strstr(header, "<i8"));
    array.type = strstr(header, "<f4") ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
                                       : ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
    char *at = strchr(header, '(') + 1;
    for (array.rank = 0; *at != ')'; at += strspn(at, ", ")) {
        REQUIRE(array.rank < 8);
        array.shape[array.rank++] = strtoll(at, &at, 10);
    }
    return array;
}

/* No element may be off by more than 1e-4 of the largest. */
static void require_close(const char *what, const float *found, const Array *expected) {
    const float *wanted = (const float *)expected->data;
    float error = 0, largest = 0;
    for (size_t i = 0; i < expected->bytes / sizeof(float); i++) {
        REQUIRE(isfinite(found[i]));
        error = fmaxf(error, fabsf(found[i] - wanted[i]));
        largest = fmaxf(largest, fabsf(wanted[i]));
    }
    fprintf(stderr, "%s: error %.1e\n", what, error / largest);
    REQUIRE(error <= 1e-4f * largest);
}
