//! Keys with values, as configuration is kept and passed.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::OnceLock;

use ort_sys::OrtKeyValuePairs;

use crate::argument::{New, Object, Out};
use crate::status::Result;

#[derive(Default)]
pub struct Pairs {
    entries: BTreeMap<CString, CString>,
    /// The keys and the values as C reads them, until the next change.
    columns: OnceLock<[Vec<*const c_char>; 2]>,
}

impl Object for Pairs {
    type C = OrtKeyValuePairs;
}

impl Clone for Pairs {
    fn clone(&self) -> Self {
        Self { entries: self.entries.clone(), columns: OnceLock::new() }
    }
}

impl Pairs {
    pub fn get(&self, key: &CStr) -> Option<&CStr> {
        self.entries.get(key).map(CString::as_c_str)
    }
}

pub fn CreateKeyValuePairs(out: New<Pairs>) -> Result {
    out.set(Pairs::default())
}

pub fn AddKeyValuePair(pairs: &mut Pairs, key: &CStr, value: &CStr) -> Result {
    pairs.columns.take();
    pairs.entries.insert(key.into(), value.into());
    Ok(())
}

pub fn RemoveKeyValuePair(pairs: &mut Pairs, key: &CStr) -> Result {
    pairs.columns.take();
    pairs.entries.remove(key);
    Ok(())
}

pub fn GetKeyValue(pairs: &Pairs, key: &CStr) -> Result<*const c_char> {
    Ok(pairs.get(key).map_or(ptr::null(), CStr::as_ptr))
}

pub fn GetKeyValuePairs(
    pairs: &Pairs,
    keys: Out<*const *const c_char>,
    values: Out<*const *const c_char>,
    count: Out<usize>,
) -> Result {
    let entries = pairs.entries.iter().map(|(key, value)| (key.as_ptr(), value.as_ptr()));
    let columns = pairs.columns.get_or_init(|| entries.unzip().into());
    keys.set(columns[0].as_ptr())?;
    values.set(columns[1].as_ptr())?;
    count.set(pairs.entries.len())
}
