//! Runs: plain, bound, terminated and on other threads.

use std::ptr::{null, null_mut};
use std::sync::mpsc::{Sender, channel};

use crate::client::*;

#[test]
fn outputs_come_in_the_order_asked_for() {
    let inputs = [(c"scale", tensor(&[2.0], &[])), (c"x", tensor(&[1.0, 2.0, 3.0, 4.0], &[2, 2]))];
    let mut slots = [null_mut(); 2];
    run_into(session(&arithmetic()), null(), &inputs, &[c"product", c"sum"], &mut slots).unwrap();
    assert_eq!(slots.map(elements::<f32>), [[2.0, 4.0, 6.0, 8.0], [11.0, 22.0, 13.0, 24.0]]);
}

#[test]
fn an_empty_tensor_needs_no_memory() {
    let sizes = [0, 2];
    let x = get!(CreateTensorWithDataAsOrtValue(cpu(), null_mut(), 0, sizes.as_ptr(), 2, FLOAT));
    assert!(elements::<f32>(run(session(&arithmetic()), &[(c"x", x)], c"sum").unwrap()).is_empty());
}

#[test]
fn writing_to_an_output_leaves_the_weights_alone() {
    let (session, inputs) = (session(&arithmetic()), [(c"x", tensor(&[1.0, 2.0], &[1, 2]))]);
    let data = get!(GetTensorMutableData(run(session, &inputs, c"constant").unwrap()));
    // SAFETY: it has two elements, which are the caller's.
    unsafe { data.cast::<f32>().write(-1.0) };
    assert_eq!(elements::<f32>(run(session, &inputs, c"constant").unwrap()), [10.0, 20.0]);
}

#[test]
fn an_output_may_go_into_an_inputs_memory() {
    let mut data = [1.0, 2.0];
    let x = over(&mut data, &[1, 2]);
    let mut slots = [x, null_mut()];
    run_into(session(&arithmetic()), null(), &[(c"x", x)], &[c"sum", c"product"], &mut slots)
        .unwrap();
    assert_eq!(slots[0], x);
    assert_eq!(slots.map(elements::<f32>), [[11.0, 22.0], [3.0, 6.0]]);
}

#[test]
fn nothing_is_written_unless_every_output_fits() {
    let given = [tensor(&[0.0; 2], &[1, 2]), null_mut(), tensor(&[0.0; 2], &[2])];
    let (inputs, mut slots) = ([(c"x", tensor(&[1.0, 2.0], &[1, 2]))], given);
    let outputs = [c"sum", c"constant", c"product"];
    let refusal = run_into(session(&arithmetic()), null(), &inputs, &outputs, &mut slots);
    assert_eq!(refusal, invalid(r#"output "product": expected room for f32[1, 2], found f32[2]"#));
    assert_eq!((slots, elements::<f32>(given[0])), (given, vec![0.0; 2]));
}

#[test]
fn bad_names_and_inputs_are_invalid_arguments() {
    let (session, x) = (session(&arithmetic()), tensor(&[1.0, 2.0], &[1, 2]));
    let integers = get!(CreateTensorAsOrtValue(allocator(), [1, 2].as_ptr(), 2, INT64));
    let failures = [
        run(session, &[(c"x", x)], c"other"),
        run(session, &[(c"other", x)], c"sum"),
        run(session, &[(c"x", x), (c"x", x)], c"sum"),
        run(session, &[], c"sum"),
        run(session, &[(c"x", integers)], c"sum"),
        run(session, &[(c"x", tensor(&[1.0], &[1, 1]))], c"sum"),
    ];
    assert_eq!(failures.map(|failure| failure.unwrap_err().0), [ORT_INVALID_ARGUMENT; 6]);
}

#[test]
fn termination_holds_until_it_is_unset() {
    let (session, options) = (session(&arithmetic()), get!(CreateRunOptions()));
    let inputs = [(c"x", tensor(&[1.0, 2.0], &[1, 2]))];
    let run = || run_into(session, options, &inputs, &[c"sum"], &mut [null_mut()]);
    call!(RunOptionsSetTerminate(options)).unwrap();
    assert_eq!([run().unwrap_err().0, run().unwrap_err().0], [ORT_FAIL; 2]);
    call!(RunOptionsUnsetTerminate(options)).unwrap();
    run().unwrap();
}

#[test]
fn a_binding_follows_the_callers_memory_and_new_sizes() {
    let session = session(&arithmetic());
    let binding = get!(CreateIoBinding(session));
    let results = || {
        call!(RunWithBinding(session, null(), binding)).unwrap();
        let mut values = null_mut();
        let count = get!(GetBoundOutputValues(binding, allocator(), &mut values));
        items(values, count).into_iter().map(elements::<f32>).collect::<Vec<_>>()
    };
    // Each run adds the bias to its own input.
    let x = tensor(&[1.0, 2.0], &[1, 2]);
    call!(BindInput(binding, c"x".as_ptr(), x)).unwrap();
    call!(BindOutput(binding, c"sum".as_ptr(), x)).unwrap();
    call!(BindOutputToDevice(binding, c"product".as_ptr(), cpu())).unwrap();
    c!(ReleaseValue(x));
    assert_eq!(results(), [[11.0, 22.0], [3.0, 6.0]]);
    assert_eq!(results(), [[21.0, 42.0], [33.0, 66.0]]);

    call!(BindInput(binding, c"x".as_ptr(), tensor(&[1.0; 4], &[2, 2]))).unwrap();
    call!(BindOutputToDevice(binding, c"sum".as_ptr(), cpu())).unwrap();
    assert_eq!(results(), [[11.0, 21.0, 11.0, 21.0], [3.0; 4]]);

    let (mut names, mut lengths) = (null_mut(), null_mut());
    let count = get!(GetBoundOutputNames(binding, allocator(), &mut names, &mut lengths));
    assert_eq!(
        (items(lengths, count), items(names.cast(), 10)),
        (vec![3, 7], b"sumproduct".to_vec())
    );
    c!(ClearBoundInputs(binding));
    assert!(call!(RunWithBinding(session, null(), binding)).is_err());
}

#[test]
fn a_run_on_another_thread_reports_its_outputs_or_its_error() {
    type Report = Outcome<Vec<f32>>;
    extern "C" fn report(
        state: *mut c_void,
        outputs: *mut *mut OrtValue,
        count: usize,
        status: OrtStatusPtr,
    ) {
        // SAFETY: the test gave it this box.
        let sender = unsafe { Box::<Sender<Report>>::from_raw(state.cast()) };
        sender.send(outcome(status).map(|()| elements(items(outputs, count)[0]))).unwrap();
    }
    let session = session(&arithmetic());
    let run = |name: &std::ffi::CStr| {
        let (sender, receiver) = channel::<Report>();
        let (x, mut slot) = (tensor(&[1.0, 2.0], &[1, 2]).cast_const(), null_mut());
        let (input, output, state) =
            (c"x".as_ptr(), name.as_ptr(), Box::into_raw(Box::new(sender)).cast());
        call!(RunAsync(session, null(), &input, &x, 1, &output, 1, &mut slot, Some(report), state))
            .unwrap();
        receiver.recv().unwrap()
    };
    assert_eq!(run(c"sum"), Ok(vec![11.0, 22.0]));
    assert_eq!(run(c"other").unwrap_err().0, ORT_INVALID_ARGUMENT);
}
