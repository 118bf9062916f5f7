// A client of ONNX Runtime's C++ wrapper. It describes a model of one output, and runs it in three
// ways. What it prints is the same on any engine.
//
//     client MODEL FOLDER_OF_NPY_FILES

#include <future>
#include <iostream>

#include <cpu_provider_factory.h>
#include <onnxruntime_cxx_api.h>

#include "npy.h"

static void describe(const std::string &name, const Ort::TypeInfo &type) {
    auto tensor = type.GetTensorTypeAndShapeInfo();
    std::cout << name << ": kind " << type.GetONNXType() << ", elements " << tensor.GetElementType();
    for (int64_t size : tensor.GetShape()) std::cout << ' ' << size;
    for (const char *symbol : tensor.GetSymbolicDimensions()) std::cout << " '" << symbol << "'";
    std::cout << '\n';
}

static void describe(const Ort::ModelMetadata &metadata) {
    Ort::AllocatorWithDefaultOptions allocator;
    std::cout << metadata.GetGraphNameAllocated(allocator).get() << " by "
              << metadata.GetProducerNameAllocated(allocator).get() << ", with "
              << metadata.GetCustomMetadataMapKeysAllocated(allocator).size() << " properties\n";
    REQUIRE(!metadata.LookupCustomMetadataMapAllocated("missing", allocator));
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "client");
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
    options.AddConfigEntry("session.intra_op.allow_spinning", "0");
    std::cout << options.Clone().GetConfigEntry("session.intra_op.allow_spinning") << '\n';
    Ort::ThrowOnError(OrtSessionOptionsAppendExecutionProvider_CPU(options, 1));
    std::cout << Ort::GetAvailableProviders().back() << '\n';

    size_t size;
    char *file = read_file(argv[1], &size);
    Ort::Session session(env, file, size, options);
    free(file);
    describe(session.GetModelMetadata());

    auto cpu = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    Ort::IoBinding binding(session);
    const auto input_names = session.GetInputNames();
    std::vector<const char *> names;
    std::vector<Ort::Value> inputs;
    for (const auto &name : input_names) {
        describe(name, session.GetInputTypeInfo(names.size()));
        Array array = read_array(argv[2], name.c_str());
        Ort::AllocatorWithDefaultOptions allocator;
        inputs.push_back(Ort::Value::CreateTensor(allocator, array.shape, array.rank, array.type));
        memcpy(inputs.back().GetTensorMutableRawData(), array.data, array.bytes);
        free(array.file);
        names.push_back(name.c_str());
        binding.BindInput(name.c_str(), inputs.back());
    }
    const std::string output_name = session.GetOutputNames().at(0);
    const char *name = output_name.c_str();
    describe(name, session.GetOutputTypeInfo(0));
    Array expected = read_array(argv[2], name);

    Ort::RunOptions run;
    auto outputs = session.Run(run, names.data(), inputs.data(), inputs.size(), &name, 1);
    describe("result", outputs.at(0).GetTypeInfo());
    require_close("C++", outputs[0].GetTensorData<float>(), &expected);

    binding.BindOutput(name, cpu);
    session.Run(run, binding);
    REQUIRE(binding.GetOutputNames() == std::vector{output_name});
    require_close("C++, bound", binding.GetOutputValues().at(0).GetTensorData<float>(), &expected);

    std::promise<bool> done;
    Ort::Value later{nullptr};
    auto finish = [](void *promise, OrtValue **, size_t count, OrtStatusPtr status) {
        static_cast<std::promise<bool> *>(promise)->set_value(Ort::Status(status).IsOK() && count == 1);
    };
    session.RunAsync(run, names.data(), inputs.data(), inputs.size(), &name, &later, 1, finish, &done);
    REQUIRE(done.get_future().get());
    require_close("C++, on another thread", later.GetTensorData<float>(), &expected);
    free(expected.file);

    try {
        inputs[0] = Ort::Value::CreateTensor<int8_t>(Ort::AllocatorWithDefaultOptions(), nullptr, 0);
        session.Run(run, names.data(), inputs.data(), inputs.size(), &name, 1);
    } catch (const Ort::Exception &error) {
        std::cout << "wrong type: code " << error.GetOrtErrorCode() << '\n';
    }
}
