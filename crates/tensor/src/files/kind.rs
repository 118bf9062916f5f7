//! Telling files apart by their contents, so that a wrong one is named for what it is.

use std::fmt;

use crate::SharedBytes;

/// What a file looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Empty,
    LfsPointer,
    ExecuTorch,
    Dump,
    TfLite,
    Ort,
    Gguf,
    Pickle,
    TorchExport,
    Npy,
    Npz,
    Zip,
    Safetensors,
    Text,
    Unknown,
}

impl FileKind {
    /// Reads no more than the first bytes, and a zip file's directory.
    pub fn of(bytes: &SharedBytes) -> Self {
        let Ok(head) = bytes.load_prefix(512) else { return Self::Unknown };
        let head = &head[..];
        match head {
            [] => Self::Empty,
            _ if head.starts_with(b"version https://git-lfs") => Self::LfsPointer,
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Self::Npy,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::of_zip(bytes),
            [b'G', b'G', b'U', b'F', ..] => Self::Gguf,
            [_, _, 0, 0, b'E', b'T', b'0'..=b'9', b'0'..=b'9', ..] => Self::ExecuTorch,
            [_, _, _, _, _, _, _, _, b'E', b'D', b'0', b'0', ..] => Self::Dump,
            [_, _, 0, 0, b'T', b'F', b'L', b'3', ..] => Self::TfLite,
            [_, _, 0, 0, b'O', b'R', b'T', b'M', ..] => Self::Ort,
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Self::Safetensors,
            [0x80, 2..=5, ..] => Self::Pickle,
            _ if head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
                && head.utf8_chunks().count() == 1 =>
            {
                Self::Text
            }
            _ => Self::Unknown,
        }
    }

    fn of_zip(bytes: &SharedBytes) -> Self {
        let Ok(names) = super::archive::names_in(bytes) else { return Self::Zip };
        let has = |ending| names.iter().any(|name| name.ends_with(ending));
        match () {
            () if has("/archive_format") || has("serialized_exported_program.json") => {
                Self::TorchExport
            }
            () if has("/data.pkl") => Self::Pickle,
            () if has(".npy") || names.is_empty() => Self::Npz,
            () => Self::Zip,
        }
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "an empty file",
            Self::LfsPointer => "a Git LFS pointer (`git lfs pull` fetches the real file)",
            Self::ExecuTorch => "an ExecuTorch program (.pte)",
            Self::Dump => "an ETDump",
            Self::TfLite => "a TensorFlow Lite model",
            Self::Ort => "a model in ONNX Runtime's own format (.ort); use the .onnx it came from",
            Self::Gguf => "a GGUF file",
            Self::Pickle => "a pickled checkpoint or TorchScript module, which is never unpickled",
            Self::TorchExport => "a torch.export archive (.pt2)",
            Self::Npy => "a NumPy array (.npy)",
            Self::Npz => "an archive of NumPy arrays (.npz)",
            Self::Zip => "a zip file that is truncated or holds something else",
            Self::Safetensors => "a safetensors file, which holds tensors but no graph",
            Self::Text => "text",
            Self::Unknown => "a file of an unknown kind",
        })
    }
}
