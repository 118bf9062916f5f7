/* A client of ONNX Runtime's C API. It runs a model of one output in three ways, and makes some
 * mistakes. What it prints is the same on any engine.
 *
 *     client MODEL FOLDER_OF_NPY_FILES
 */
#include "npy.h"

enum { MOST_INPUTS = 8 };

static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (status) {
        fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
        exit(1);
    }
}

static void refused(const char *what, OrtStatus *status) {
    REQUIRE(status && *ort->GetErrorMessage(status));
    printf("%s: code %d\n", what, ort->GetErrorCode(status));
    ort->ReleaseStatus(status);
}

static OrtValue *tensor_over(const OrtMemoryInfo *cpu, void *data, const Array *like) {
    OrtValue *value;
    check(ort->CreateTensorWithDataAsOrtValue(cpu, data, like->bytes, like->shape, like->rank,
                                              like->type, &value));
    return value;
}

static const float *elements_like(OrtValue *value, const Array *expected) {
    OrtTensorTypeAndShapeInfo *info;
    int64_t shape[8];
    size_t rank;
    check(ort->GetTensorTypeAndShape(value, &info));
    check(ort->GetDimensionsCount(info, &rank));
    REQUIRE(rank == expected->rank);
    check(ort->GetDimensions(info, shape, rank));
    REQUIRE(memcmp(shape, expected->shape, rank * sizeof *shape) == 0);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    void *data;
    check(ort->GetTensorMutableData(value, &data));
    return data;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    REQUIRE(ort);

    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session, *none;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "client", &env));
    check(ort->CreateSessionOptions(&options));
    check(ort->SetIntraOpNumThreads(options, 2));
    check(ort->CreateSession(env, argv[1], options, &session));
    refused("no file", ort->CreateSession(env, "missing.onnx", options, &none));
    refused("no model", ort->CreateSessionFromArray(env, "\xff\xff\xff", 3, options, &none));
    ort->ReleaseSessionOptions(options);

    OrtAllocator *allocator;
    OrtMemoryInfo *cpu;
    check(ort->GetAllocatorWithDefaultOptions(&allocator));
    check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu));

    size_t count;
    char *names[MOST_INPUTS], *name;
    Array arrays[MOST_INPUTS];
    OrtValue *values[MOST_INPUTS];
    check(ort->SessionGetInputCount(session, &count));
    REQUIRE(count <= MOST_INPUTS);
    for (size_t i = 0; i < count; i++) {
        check(ort->SessionGetInputName(session, i, allocator, &names[i]));
        arrays[i] = read_array(argv[2], names[i]);
        values[i] = tensor_over(cpu, arrays[i].data, &arrays[i]);
    }
    check(ort->SessionGetOutputName(session, 0, allocator, &name));
    Array expected = read_array(argv[2], name);
    const char *const *in = (const char *const *)names, *out = name, *wrong = "wrong";
    const OrtValue *const *inputs = (const OrtValue *const *)values;

    /* Into memory of the library's. */
    OrtValue *first = NULL, *unused = NULL;
    check(ort->Run(session, NULL, in, inputs, count, &out, 1, &first));
    const float *result = elements_like(first, &expected);
    require_close("C", result, &expected);

    /* Into memory of the caller's. */
    float *own = calloc(1, expected.bytes);
    OrtValue *given = tensor_over(cpu, own, &expected);
    check(ort->Run(session, NULL, in, inputs, count, &out, 1, &given));
    REQUIRE(memcmp(own, result, expected.bytes) == 0);

    /* With a binding, which keeps the values that it was given. */
    OrtIoBinding *binding;
    OrtRunOptions *run;
    check(ort->CreateRunOptions(&run));
    check(ort->CreateIoBinding(session, &binding));
    for (size_t i = 0; i < count; i++) check(ort->BindInput(binding, names[i], values[i]));
    check(ort->BindOutput(binding, name, given));
    ort->ReleaseValue(given);
    memset(own, 0, expected.bytes);
    check(ort->RunWithBinding(session, run, binding));
    REQUIRE(memcmp(own, result, expected.bytes) == 0);
    ort->ReleaseIoBinding(binding);
    free(own);

    refused("no such output", ort->Run(session, NULL, in, inputs, count, &wrong, 1, &unused));
    refused("no such input", ort->Run(session, NULL, &wrong, inputs, 1, &out, 1, &unused));
    refused("too few bytes",
            ort->CreateTensorWithDataAsOrtValue(cpu, expected.data, expected.bytes - 1, expected.shape,
                                                expected.rank, expected.type, &unused));
    check(ort->RunOptionsSetTerminate(run));
    refused("terminated", ort->Run(session, run, in, inputs, count, &out, 1, &unused));
    ort->ReleaseRunOptions(run);

    for (size_t i = 0; i < count; i++) {
        ort->ReleaseValue(values[i]);
        check(ort->AllocatorFree(allocator, names[i]));
        free(arrays[i].file);
    }
    allocator->Free(allocator, name);
    ort->ReleaseSession(session);
    require_close("C, after the session", result, &expected);
    ort->ReleaseValue(first);
    free(expected.file);
    ort->ReleaseMemoryInfo(cpu);
    ort->ReleaseEnv(env);
    return 0;
}
