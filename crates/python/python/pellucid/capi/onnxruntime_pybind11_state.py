"""pellucid's exceptions, under ONNX Runtime's names."""

from .. import _errors

Fail = RuntimeException = _errors.Fail
InvalidArgument = _errors.InvalidArgument
InvalidGraph = InvalidProtobuf = _errors.InvalidModel
NoSuchFile = _errors.NoSuchFile
NotImplemented = _errors.Unsupported


class _NeverRaised(_errors.Error):
    """For `except` clauses about providers and states that pellucid does not have."""


DeviceReset = EPFail = EngineError = ModelLoadCanceled = ModelLoaded = _NeverRaised
ModelRequiresCompilation = NoModel = NotFound = _NeverRaised
