//! Every entry of the API. The compiler checks that none is missing, and each one's signature.

use ort_sys::OrtApi;

use crate::argument::release;
use crate::entry::{Accepting, Calling, Entry, Refusing};

macro_rules! entry {
    ($name:ident: $($make:ident)::+($($function:expr)?)) => {{
        struct This;
        impl Entry for This {
            const NAME: &str = stringify!($name);
        }
        $($make)::+::<This>($($function)?)
    }};
}

macro_rules! table {
    (
        implemented { $($module:ident { $($implemented:ident)* })* }
        releasing { $($releasing:ident: $object:ty,)* }
        accepted { $($accepted:ident)* }
        refused { $($refused:ident)* }
    ) => {
        pub fn api() -> OrtApi {
            OrtApi {
                $($($implemented: entry!($implemented: Calling::calling(crate::$module::$implemented)),)*)*
                $($releasing: entry!($releasing: Calling::calling(release::<$object>)),)*
                $($accepted: Accepting::accepting(),)*
                $($refused: entry!($refused: Refusing::refusing()),)*
            }
        }
    };
}

table! {
    implemented {
        allocator {
            AllocatorAlloc AllocatorFree AllocatorGetInfo GetAllocatorWithDefaultOptions
            CreateAllocator GetSharedAllocator
        }
        binding {
            RunWithBinding CreateIoBinding BindInput BindOutput BindOutputToDevice
            GetBoundOutputNames GetBoundOutputValues ClearBoundInputs ClearBoundOutputs
        }
        environment {
            CreateEnv CreateEnvWithCustomLogger CreateEnvWithGlobalThreadPools
            CreateThreadingOptions GetAvailableProviders ReleaseAvailableProviders
            SetGlobalIntraOpNumThreads CreateEnvWithCustomLoggerAndGlobalThreadPools CreateArenaCfg
            CreateArenaCfgV2 CreatePrepackedWeightsContainer GetBuildInfoString GetEpDevices
            CreateEnvWithOptions
        }
        memory {
            CreateMemoryInfo CreateCpuMemoryInfo CompareMemoryInfo MemoryInfoGetName MemoryInfoGetId
            MemoryInfoGetMemType MemoryInfoGetType MemoryInfoGetDeviceType CreateMemoryInfo_V2
            MemoryInfoGetDeviceMemType MemoryInfoGetVendorId
        }
        metadata {
            SessionGetModelMetadata ModelMetadataGetProducerName ModelMetadataGetGraphName
            ModelMetadataGetDomain ModelMetadataGetDescription ModelMetadataLookupCustomMetadataMap
            ModelMetadataGetVersion ModelMetadataGetCustomMetadataMapKeys
            ModelMetadataGetGraphDescription
        }
        options {
            CreateSessionOptions CloneSessionOptions SetSessionExecutionMode EnableMemPattern
            DisableMemPattern EnableCpuMemArena DisableCpuMemArena SetSessionGraphOptimizationLevel
            SetIntraOpNumThreads DisablePerSessionThreads AddFreeDimensionOverrideByName
            AddSessionConfigEntry AddInitializer HasSessionConfigEntry GetSessionConfigEntry
            SessionOptionsSetLoadCancellationFlag GetSessionOptionsConfigEntries
            GetMemPatternEnabled GetSessionExecutionMode
        }
        pairs {
            CreateKeyValuePairs AddKeyValuePair GetKeyValue GetKeyValuePairs RemoveKeyValuePair
        }
        run {
            Run CreateRunOptions RunOptionsSetRunLogVerbosityLevel RunOptionsSetRunLogSeverityLevel
            RunOptionsSetRunTag RunOptionsGetRunLogVerbosityLevel RunOptionsGetRunLogSeverityLevel
            RunOptionsGetRunTag RunOptionsSetTerminate RunOptionsUnsetTerminate AddRunConfigEntry
            RunAsync GetRunConfigEntry
        }
        session {
            CreateSession CreateSessionFromArray SessionGetInputCount SessionGetOutputCount
            SessionGetOverridableInitializerCount SessionGetInputTypeInfo SessionGetOutputTypeInfo
            SessionGetOverridableInitializerTypeInfo SessionGetInputName SessionGetOutputName
            SessionGetOverridableInitializerName SessionEndProfiling
            CreateSessionWithPrepackedWeightsContainer
            CreateSessionFromArrayWithPrepackedWeightsContainer SessionGetMemoryInfoForInputs
            SessionGetMemoryInfoForOutputs
        }
        status {
            CreateStatus GetErrorCode GetErrorMessage
        }
        strings {
            GetStringTensorDataLength GetStringTensorContent GetStringTensorElementLength
            GetStringTensorElement
        }
        tensor {
            CreateTensorAsOrtValue CreateTensorWithDataAsOrtValue GetTensorMutableData TensorAt
            CreateTensorWithDataAndDeleterAsOrtValue GetTensorSizeInBytes GetTensorData
        }
        types {
            CastTypeInfoToTensorInfo GetOnnxTypeFromTypeInfo CreateTensorTypeAndShapeInfo
            SetTensorElementType SetDimensions GetTensorElementType GetDimensionsCount GetDimensions
            GetSymbolicDimensions GetTensorShapeElementCount GetDenotationFromTypeInfo
            CastTypeInfoToMapTypeInfo CastTypeInfoToSequenceTypeInfo GetMapKeyType GetMapValueType
            GetSequenceElementType CastTypeInfoToOptionalTypeInfo SetSymbolicDimensions
            TensorTypeAndShape_HasShape
        }
        value {
            IsTensor GetTensorTypeAndShape GetTypeInfo GetValueType GetValue GetValueCount
            CreateValue IsSparseTensor HasValue GetTensorMemoryInfo
            GetTensorElementTypeAndShapeDataReference
        }
    }
    releasing {
        ReleaseEnv: crate::environment::Environment,
        ReleaseIoBinding: crate::binding::Binding,
        ReleaseKeyValuePairs: crate::pairs::Pairs,
        ReleaseMemoryInfo: crate::memory::MemoryInfo,
        ReleaseModelMetadata: crate::metadata::Metadata,
        ReleaseRunOptions: crate::run::RunOptions,
        ReleaseSession: crate::session::Session,
        ReleaseSessionOptions: crate::options::SessionOptions,
        ReleaseStatus: crate::status::Status,
        ReleaseTensorTypeAndShapeInfo: crate::types::TensorInfo,
        ReleaseThreadingOptions: crate::environment::Threading,
        ReleaseTypeInfo: crate::types::TypeInfo,
        ReleaseValue: crate::value::Value,
    }
    accepted {
        // Logging and telemetry. `PELLUCID_LOG` turns the log on.
        EnableTelemetryEvents DisableTelemetryEvents SetLanguageProjection
        UpdateEnvWithCustomLogLevel SetSessionLogId SetSessionLogVerbosityLevel
        SetSessionLogSeverityLevel SetUserLoggingFunction
        // Hints about speed and memory.
        SetInterOpNumThreads SetGlobalInterOpNumThreads SetGlobalSpinControl
        SetGlobalIntraOpThreadAffinity CreateAndRegisterAllocator SessionOptionsSetEpSelectionPolicy
        SetEpDynamicOptions
        // What they ask for holds already.
        SetDeterministicCompute DisableProfiling RunOptionsDisableProfiling SynchronizeBoundInputs
        SynchronizeBoundOutputs
        // These objects are static, empty or borrowed.
        ReleaseAllocator ReleaseArenaCfg ReleasePrepackedWeightsContainer ReleaseMapTypeInfo
        ReleaseSequenceTypeInfo
    }
    refused {
        SetOptimizedModelFilePath EnableProfiling CreateCustomOpDomain CustomOpDomain_Add
        AddCustomOpDomain RegisterCustomOpsLibrary FillStringTensor AddFreeDimensionOverride
        CreateOpaqueValue GetOpaqueValue KernelInfoGetAttribute_float KernelInfoGetAttribute_int64
        KernelInfoGetAttribute_string KernelContext_GetInputCount KernelContext_GetOutputCount
        KernelContext_GetInput KernelContext_GetOutput ReleaseCustomOpDomain FillStringTensorElement
        SessionGetProfilingStartTimeNs SessionOptionsAppendExecutionProvider_CUDA
        SessionOptionsAppendExecutionProvider_ROCM SessionOptionsAppendExecutionProvider_OpenVINO
        SetGlobalDenormalAsZero SessionOptionsAppendExecutionProvider_TensorRT SetCurrentGpuDeviceId
        GetCurrentGpuDeviceId KernelInfoGetAttributeArray_float KernelInfoGetAttributeArray_int64
        SessionOptionsAppendExecutionProvider_TensorRT_V2 CreateTensorRTProviderOptions
        UpdateTensorRTProviderOptions GetTensorRTProviderOptionsAsString
        ReleaseTensorRTProviderOptions EnableOrtCustomOps RegisterAllocator UnregisterAllocator
        CreateSparseTensorAsOrtValue FillSparseTensorCoo FillSparseTensorCsr
        FillSparseTensorBlockSparse CreateSparseTensorWithValuesAsOrtValue UseCooIndices
        UseCsrIndices UseBlockSparseIndices GetSparseTensorFormat GetSparseTensorValuesTypeAndShape
        GetSparseTensorValues GetSparseTensorIndicesTypeShape GetSparseTensorIndices
        KernelContext_GetGPUComputeStream GetExecutionProviderApi
        SessionOptionsSetCustomCreateThreadFn SessionOptionsSetCustomThreadCreationOptions
        SessionOptionsSetCustomJoinThreadFn SetGlobalCustomCreateThreadFn
        SetGlobalCustomThreadCreationOptions SetGlobalCustomJoinThreadFn
        SessionOptionsAppendExecutionProvider_CUDA_V2 CreateCUDAProviderOptions
        UpdateCUDAProviderOptions GetCUDAProviderOptionsAsString ReleaseCUDAProviderOptions
        SessionOptionsAppendExecutionProvider_MIGraphX AddExternalInitializers CreateOpAttr
        ReleaseOpAttr CreateOp InvokeOp ReleaseOp SessionOptionsAppendExecutionProvider
        CopyKernelInfo ReleaseKernelInfo GetTrainingApi SessionOptionsAppendExecutionProvider_CANN
        CreateCANNProviderOptions UpdateCANNProviderOptions GetCANNProviderOptionsAsString
        ReleaseCANNProviderOptions RegisterCustomOpsLibrary_V2 RegisterCustomOpsUsingFunction
        KernelInfo_GetInputCount KernelInfo_GetOutputCount KernelInfo_GetInputName
        KernelInfo_GetOutputName KernelInfo_GetInputTypeInfo KernelInfo_GetOutputTypeInfo
        KernelInfoGetAttribute_tensor SessionOptionsAppendExecutionProvider_Dnnl
        CreateDnnlProviderOptions UpdateDnnlProviderOptions GetDnnlProviderOptionsAsString
        ReleaseDnnlProviderOptions KernelInfo_GetNodeName KernelInfo_GetLogger
        KernelContext_GetLogger Logger_LogMessage Logger_GetLoggingSeverityLevel
        KernelInfoGetConstantInput_tensor GetOptionalContainedTypeInfo
        GetResizedStringTensorElementBuffer KernelContext_GetAllocator CreateROCMProviderOptions
        UpdateROCMProviderOptions GetROCMProviderOptionsAsString ReleaseROCMProviderOptions
        CreateAndRegisterAllocatorV2 UpdateTensorRTProviderOptionsWithValue
        GetTensorRTProviderOptionsByName UpdateCUDAProviderOptionsWithValue
        GetCUDAProviderOptionsByName KernelContext_GetResource ShapeInferContext_GetInputCount
        ShapeInferContext_GetInputTypeShape ShapeInferContext_GetAttribute
        ShapeInferContext_SetOutputTypeShape ReadOpAttr KernelContext_ParallelFor
        SessionOptionsAppendExecutionProvider_OpenVINO_V2
        SessionOptionsAppendExecutionProvider_VitisAI KernelContext_GetScratchBuffer
        KernelInfoGetAllocator AddExternalInitializersFromMemory CreateLoraAdapter
        CreateLoraAdapterFromArray ReleaseLoraAdapter RunOptionsAddActiveLoraAdapter
        ReleaseValueInfo ReleaseNode ReleaseGraph ReleaseModel GetValueInfoName GetValueInfoTypeInfo
        GetModelEditorApi GetCompileApi RegisterExecutionProviderLibrary
        UnregisterExecutionProviderLibrary SessionOptionsAppendExecutionProvider_V2
        SessionOptionsSetEpSelectionPolicyDelegate HardwareDevice_Type HardwareDevice_VendorId
        HardwareDevice_Vendor HardwareDevice_DeviceId HardwareDevice_Metadata EpDevice_EpName
        EpDevice_EpVendor EpDevice_EpMetadata EpDevice_EpOptions EpDevice_Device GetEpApi
        AllocatorGetStats ValueInfo_GetValueProducer ValueInfo_GetValueNumConsumers
        ValueInfo_GetValueConsumers ValueInfo_GetInitializerValue
        ValueInfo_GetExternalInitializerInfo ValueInfo_IsRequiredGraphInput
        ValueInfo_IsOptionalGraphInput ValueInfo_IsGraphOutput ValueInfo_IsConstantInitializer
        ValueInfo_IsFromOuterScope Graph_GetName Graph_GetModelPath Graph_GetOnnxIRVersion
        Graph_GetNumOperatorSets Graph_GetOperatorSets Graph_GetNumInputs Graph_GetInputs
        Graph_GetNumOutputs Graph_GetOutputs Graph_GetNumInitializers Graph_GetInitializers
        Graph_GetNumNodes Graph_GetNodes Graph_GetParentNode Graph_GetGraphView Node_GetId
        Node_GetName Node_GetOperatorType Node_GetDomain Node_GetSinceVersion Node_GetNumInputs
        Node_GetInputs Node_GetNumOutputs Node_GetOutputs Node_GetNumImplicitInputs
        Node_GetImplicitInputs Node_GetNumAttributes Node_GetAttributes Node_GetAttributeByName
        OpAttr_GetTensorAttributeAsOrtValue OpAttr_GetType OpAttr_GetName Node_GetNumSubgraphs
        Node_GetSubgraphs Node_GetGraph Node_GetEpName ReleaseExternalInitializerInfo
        ExternalInitializerInfo_GetFilePath ExternalInitializerInfo_GetFileOffset
        ExternalInitializerInfo_GetByteSize EpDevice_MemoryInfo CreateSharedAllocator
        ReleaseSharedAllocator SessionGetEpDeviceForInputs CreateSyncStreamForEpDevice
        SyncStream_GetHandle ReleaseSyncStream CopyTensors Graph_GetModelMetadata
        GetModelCompatibilityForEpDevices CreateExternalInitializerInfo KernelInfo_GetConfigEntries
        KernelInfo_GetOperatorDomain KernelInfo_GetOperatorType KernelInfo_GetOperatorSinceVersion
        GetInteropApi SessionGetEpDeviceForOutputs GetNumHardwareDevices GetHardwareDevices
        GetHardwareDeviceEpIncompatibilityDetails DeviceEpIncompatibilityDetails_GetReasonsBitmask
        DeviceEpIncompatibilityDetails_GetNotes DeviceEpIncompatibilityDetails_GetErrorCode
        ReleaseDeviceEpIncompatibilityDetails GetCompatibilityInfoFromModel
        GetCompatibilityInfoFromModelBytes Session_GetEpGraphAssignmentInfo
        EpAssignedSubgraph_GetEpName EpAssignedSubgraph_GetNodes EpAssignedNode_GetName
        EpAssignedNode_GetDomain EpAssignedNode_GetOperatorType RunOptionsSetSyncStream
        RunOptionsEnableProfiling KernelInfoGetAttributeArray_string
        SetPerSessionThreadPoolCallbacks SessionReleaseCapturedGraph GetExperimentalFunction
        KernelContext_GetSyncStream SessionOptionsSetWeightlessSourceModelBuffer
        KernelContext_GetPreallocatedOutput SessionOptionsSetEpContextDataReadFunc
        GetModelPackageApi
    }
}
