//! Tensors by name: what goes into a run, what comes out, and their files.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ndarray::{ArrayBase, CowArray, Data, Dimension, IxDyn};
use pellucid_tensor::SharedBytes;
use pellucid_tensor::files::{self, FileKind};

use crate::{Element, Error, Limits, Result, Tensor, TensorView};

/// What a run is fed: names and tensors, in any order, such as `&[("ids", &ids), ("x", &x)]`.
pub type Inputs<'a> = [(&'a str, &'a dyn AsTensor)];

/// What can be fed to a model: any ndarray array or view, a [`Tensor`] or a [`TensorView`].
///
/// Elements are read where they lie if they are in row-major order, and are copied otherwise.
pub trait AsTensor: sealed::Elements {}

impl<T: sealed::Elements> AsTensor for T {}

mod sealed {
    use crate::{Tensor, TensorView};

    pub trait Elements {
        /// `None` unless they are in row-major order.
        fn in_place(&self) -> Option<TensorView<'_>>;

        fn in_a_copy(&self) -> Tensor;
    }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> sealed::Elements for ArrayBase<S, D> {
    fn in_place(&self) -> Option<TensorView<'_>> {
        TensorView::new(self.shape(), self.as_slice()?).ok()
    }

    fn in_a_copy(&self) -> Tensor {
        self.view().into()
    }
}

impl sealed::Elements for Tensor {
    fn in_place(&self) -> Option<TensorView<'_>> {
        Some(self.view())
    }

    fn in_a_copy(&self) -> Tensor {
        self.clone()
    }
}

impl sealed::Elements for TensorView<'_> {
    fn in_place(&self) -> Option<TensorView<'_>> {
        Some(*self)
    }

    fn in_a_copy(&self) -> Tensor {
        self.to_tensor()
    }
}

/// Named tensors in order: the outputs of a run, or the contents of a file.
///
/// ```
/// use pellucid::{Tensor, Tensors};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("tensors.npz");
///
/// let tensors = Tensors::from_iter([("x", Tensor::vector(vec![1.0f32, 2.0]))]);
/// tensors.write(&path)?;
/// assert_eq!(Tensors::read(&path)?.array::<f32>("x")?.sum(), 3.0);
/// # Ok::<(), pellucid::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tensors {
    names: Arc<[String]>,
    tensors: Vec<Tensor>,
}

impl Tensors {
    pub(crate) fn new(names: &Arc<[String]>, tensors: Vec<Tensor>) -> Self {
        Self { names: names.clone(), tensors }
    }

    /// Reads an `.npz`, `.npy`, `.safetensors` or ONNX `.pb` file, whose format is told by its
    /// contents. A tensor that the file does not name gets the empty name.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_with(path, &Limits::from_environment()?)
    }

    /// Like [`read`](Self::read), within other limits.
    pub fn read_with(path: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        let path = path.as_ref();
        let bytes = SharedBytes::open(path).map_err(Error::io(path))?;
        Self::decode(bytes, limits).map_err(|error| error.in_file(path))
    }

    /// Like [`read`](Self::read), from a file's contents.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::decode(SharedBytes::new(bytes.into()), &Limits::from_environment()?)
    }

    fn decode(bytes: SharedBytes, limits: &Limits) -> Result<Self> {
        if FileKind::of(&bytes) == FileKind::Unknown {
            return Ok(Self::from_iter([pellucid_onnx::read_tensor(bytes)?]));
        }
        let tensors = files::read_bytes(bytes, limits.zip_expansion)?;
        Ok(tensors.into_iter().map(|(name, tensor)| (name.unwrap_or_default(), tensor)).collect())
    }

    /// Writes an `.npz`, `.safetensors` or, for one tensor, `.npy` file, as the extension says.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(files::write(path.as_ref(), self.iter().map(|(name, tensor)| (name, tensor.view())))?)
    }

    /// The tensor with this name.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        let found = self.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor);
        found.ok_or_else(|| Error::name(name, self.iter().map(|(name, _)| name)))
    }

    /// The tensor with this name, as an ndarray of its own element type.
    pub fn array<T: Element>(&self, name: &str) -> Result<CowArray<'_, T, IxDyn>> {
        Ok(self.get(name)?.array()?)
    }

    /// The names and tensors, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.names.iter().map(String::as_str).zip(&self.tensors)
    }

    /// The tensors, in order.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// Borrows them as the [`Inputs`] of a run.
    pub fn as_inputs(&self) -> Vec<(&str, &dyn AsTensor)> {
        self.iter().map(|(name, tensor)| (name, tensor as &dyn AsTensor)).collect()
    }
}

impl<N: Into<String>> FromIterator<(N, Tensor)> for Tensors {
    fn from_iter<I: IntoIterator<Item = (N, Tensor)>>(pairs: I) -> Self {
        let (names, tensors): (Vec<String>, _) =
            pairs.into_iter().map(|(name, tensor)| (name.into(), tensor)).unzip();
        Self { names: names.into(), tensors }
    }
}

impl fmt::Debug for Tensors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
