//! Runs of graphs in text form, against values worked out by hand.

use pellucid_simd::{Isa, Job, Tile};
use pellucid_source::{Limits, Model};
use pellucid_tensor::Tensor;

use super::tiles::{Epilogue, Stop, Workers};
use super::workspace::Workspace;
use super::*;
use crate::error::Error;
use crate::link::tests::{link, linker};

fn executable(text: &str, carried: &[(usize, usize)]) -> Executable {
    Executable::new(link(&mut linker(), &text.parse().unwrap(), carried))
}

fn run(executable: &Executable, inputs: &[Fed<'_>]) -> Result<Outputs, Error> {
    let (model, limits, pool) = (&Model::default(), &Limits::default(), &*Pool::shared(2));
    let isa = Isa::best(None);
    let draws = Default::default();
    let context = Context { model, limits, isa, pool, keep_memory: true, interrupt: None, draws };
    executable.run(|index| inputs.get(index).copied(), &context, None)
}

fn outputs(text: &str, inputs: &[Tensor]) -> Result<Vec<Vec<f64>>, Error> {
    let inputs: Vec<_> = inputs.iter().map(|tensor| Fed::Dense(tensor.view())).collect();
    Ok(run(&executable(text, &[]), &inputs)?.tensors.iter().map(Tensor::to_f64).collect())
}

#[test]
fn a_loop_swaps_values_of_different_sizes() {
    let text = "
        %trips: i64[] = input
        %a: i64[m] = input
        %b: i64[n] = input
        %yes: bool[] = constant [true]
        %loop = loop(%trips, %yes, %a, %b) [i64[p], i64[q]] carried 2 {
          %i: i64[] = input
          %a: i64[r] = input
          %b: i64[s] = input
          %yes: bool[] = constant [true]
          return %yes, %b, %a
        }
        %first = result(%loop) 0
        %second = result(%loop) 1
        return %first, %second";
    let (a, b) = (Tensor::vector(vec![1i64]), Tensor::vector(vec![2i64, 3]));
    for trips in 0..4i64 {
        let mut expected = [vec![1.0], vec![2.0, 3.0]];
        expected.rotate_left(trips as usize % 2);
        assert_eq!(
            outputs(text, &[Tensor::scalar(trips), a.clone(), b.clone()]).unwrap(),
            expected
        );
    }
}

#[test]
fn a_loop_fills_and_appends_in_place_and_leaves_its_inputs_alone() {
    let text = "
        %trips: i64[] = input
        %zeros: i64[n, 1] = input
        %start: i64[2, 1] = input
        %yes: bool[] = constant [true]
        %loop = loop(%trips, %yes, %zeros, %start) [i64[n, 1], i64[2, total]] carried 2 {
          %i: i64[] = input
          %table: i64[n, 1] = input
          %list: i64[2, len] = input
          %yes: bool[] = constant [true]
          %at = reshape(%i) [1]
          %row = reshape(%i) [1, 1]
          %column = expand(%i) [2, 1]
          %filled = update_rows(%table, %at, %row)
          %longer = append(%list, %column) 1
          return %yes, %filled, %longer
        }
        %table = result(%loop) 0
        %list = result(%loop) 1
        return %table, %list, %zeros";
    let zeros = Tensor::new(&[300, 1], vec![0i64; 300]).unwrap();
    let start = Tensor::new(&[2, 1], vec![-1i64, -2]).unwrap();
    let counted: Vec<f64> = (0..300).map(f64::from).collect();
    let list = [&[-1.0], &counted[..], &[-2.0], &counted].concat();
    let found = outputs(text, &[Tensor::scalar(300i64), zeros, start]).unwrap();
    assert_eq!(found, [counted, list, vec![0.0; 300]]);
}

#[test]
fn a_failed_run_takes_back_its_updates_of_a_cache() {
    let text = "
        %table: i64[3, 1] = input
        %at: i64[k] = input
        %row = reshape(%at) [k, 1]
        %once = update_rows(%table, %at, %row) with sum
        %twice = update_rows(%once, %at, %row) with sum
        %picked = gather(%at, %at) 0
        return %twice, %picked";
    let executable = executable(text, &[(0, 0)]);
    let step = |table: Fed<'_>, at: &[i64]| {
        let at = Tensor::vector(at.to_vec());
        Ok::<_, Error>(run(&executable, &[table, Fed::Dense(at.view())])?.caches.remove(0).1)
    };
    let contents = |cache: &Cache| cache.contents().to_tensor().unwrap().to_f64();
    let table = Tensor::new(&[3, 1], vec![10i64, 20, 30]).unwrap();
    let cache = step(Fed::Dense(table.view()), &[1, 1]).unwrap();
    assert_eq!(contents(&cache), [10.0, 24.0, 30.0]);
    for failing in [&[2][..], &[1, 7]] {
        assert!(step(Fed::Cache(&cache), failing).is_err());
        assert_eq!(contents(&cache), [10.0, 24.0, 30.0]);
    }
    assert!(step(Fed::Cache(&cache), &[-1]).unwrap().shares_memory(&cache));
    assert_eq!(
        (contents(&cache), table.to_f64()),
        (vec![10.0, 24.0, 28.0], vec![10.0, 20.0, 30.0])
    );
}

#[test]
fn rows_of_encoded_weights_are_gathered_or_refused() {
    let text = r#"
        %ids: i32[n] = input
        %levels: i8[3, 2] = constant [1, 2, -3, 4, 127, -128]
        %zeros: i8[3] = constant [0, 1, -1]
        %scales: f32[3] = constant [1.0, 0.5, 2.0]
        %table: f32[3, 2] = decode(%levels, %zeros, %scales) "integers" [3, 2]
        %rows = gather(%table, %ids) 0
        return %rows"#;
    let rows = |ids: &[i32]| outputs(text, &[Tensor::vector(ids.to_vec())]);
    assert_eq!(rows(&[-1, 1]).unwrap(), [[256.0, -254.0, -2.0, 1.5]]);
    assert_eq!(rows(&[3]).unwrap_err().to_string(), "expected an index from -3 to 2, found 3");
}

struct Panicking;

// SAFETY: it gives no tile.
unsafe impl Job for Panicking {
    fn tasks(&self) -> usize {
        8
    }

    fn scratch_bytes(&self) -> usize {
        0
    }

    fn work(&self) -> usize {
        usize::MAX
    }

    unsafe fn run(&self, _: usize, _: *mut u8) -> Tile {
        std::panic::resume_unwind(Box::new("planted"))
    }
}

#[test]
fn a_panic_beneath_generated_code_is_an_error() {
    let graph = "%x: f32[4] = input\n%y = neg(%x)\nreturn %y".parse().unwrap();
    let linked = link(&mut linker(), &graph, &[]);
    for threads in [1, 2] {
        let Workspace { memory, shares, .. } =
            &mut Workspace::new(&linked.schedule, 1 << 20, threads);
        let mut workers = Workers {
            pool: &Pool::shared(threads),
            interrupt: None,
            flushes: false,
            memory,
            shares,
        };
        let epilogue = Epilogue { code: &linked.code[0], arguments: &[0; 8], width: 4 };
        // SAFETY: with no tile, the code touches no operand.
        let Err(Stop::Error(error)) = (unsafe { workers.run(&Panicking, Some(epilogue)) }) else {
            panic!("expected an error");
        };
        assert_eq!(error.to_string(), "internal error: a kernel panicked: planted");
    }
}
