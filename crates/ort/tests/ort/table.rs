//! Versions, statuses, and the entries that are not implemented.

use std::ptr::{null, null_mut};

use crate::client::*;

#[test]
fn every_version_up_to_the_named_one_is_served() {
    let base = pellucid_ort::OrtGetApiBase();
    // SAFETY: they take any number, and nothing.
    let (served, name) = unsafe {
        (
            [0, 1, 17, 31, 32].map(|version| !(base.GetApi)(version).is_null()),
            (base.GetVersionString)(),
        )
    };
    assert_eq!(served, [false, true, true, true, false]);
    assert_eq!(text(name), "1.31.0");
}

#[test]
fn an_entry_that_is_not_implemented_names_itself() {
    let refusal = |name| Err((ORT_NOT_IMPLEMENTED, format!("pellucid does not implement {name}")));
    assert_eq!(call!(EnableProfiling(null_mut(), null())), refusal("EnableProfiling"));
    assert_eq!(call!(Node_GetId(null(), null_mut())), refusal("Node_GetId"));
    assert!(c!(GetTrainingApi(17)).is_null());
}

#[test]
fn null_is_an_error_and_may_be_released() {
    let message = |argument| format!("SessionGetInputCount: argument {argument} must not be null");
    assert_eq!(try_get!(SessionGetInputCount(null())), invalid(&message(1)));
    let session = session(&arithmetic());
    assert_eq!(call!(SessionGetInputCount(session, null_mut())), invalid(&message(2)));
    assert_eq!(
        run(session, &[(c"x", null_mut())], c"sum"),
        invalid("item 0 of a list must not be null")
    );
    let shapeless = try_get!(CreateTensorAsOrtValue(allocator(), null(), 2, FLOAT));
    assert_eq!(shapeless, invalid("expected 2 items, found null"));
    c!(ReleaseValue(null_mut()));
}

#[test]
fn a_status_keeps_its_code_and_message() {
    assert_eq!(call!(CreateStatus(ORT_EP_FAIL, c"why".as_ptr())), Err((ORT_EP_FAIL, "why".into())));
}

#[test]
fn a_number_that_no_enum_has_is_an_error() {
    type Set = unsafe extern "system" fn(*mut OrtSessionOptions, i32) -> OrtStatusPtr;
    let options = get!(CreateSessionOptions());
    // SAFETY: to C, an enum is an `int`.
    let status = unsafe {
        std::mem::transmute::<*const (), Set>(api().SetSessionGraphOptimizationLevel as _)(
            options, 7,
        )
    };
    let expected = "expected one of the optimization levels [0, 1, 2, 3, 99], found 7";
    assert_eq!(outcome(status), invalid(expected));
}
