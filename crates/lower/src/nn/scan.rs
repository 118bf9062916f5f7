//! A recurrence over the first axis of some sequences.

use crate::prelude::*;

/// A constant number of steps up to this is spelled out, which saves a loop's overhead.
const LONGEST_UNROLLED: usize = 8;

/// Gives the last state, then what the steps scanned.
///
/// `prepare` makes the step, which takes an element of each sequence and the state. It is called
/// within the graph of the steps, so that the views that it takes of weights are constants there.
pub(super) fn scan<'a, F>(
    cx: Cx<'a>,
    len: &Dim,
    sequences: &[Value<'a>],
    initial: &[Value<'a>],
    prepare: impl Fn() -> Result<F>,
) -> Result<Vec<Value<'a>>>
where
    F: Fn(&[Value<'a>], &[Value<'a>]) -> Result<Step<'a>>,
{
    let Some(len @ 1..=LONGEST_UNROLLED) = len.as_usize() else {
        return cx.repeat(cx.scalar(DType::I64, len)?, None, initial, |time, state| {
            let elements = sequences.iter().map(|sequence| sequence.gather(0, time));
            prepare()?(&elements.collect::<Result<Vec<_>>>()?, state)
        });
    };
    let (step, mut state, mut scanned) = (prepare()?, initial.to_vec(), Vec::new());
    for time in 0..len {
        let elements = sequences.iter().map(|sequence| sequence.at(0, time));
        let next = step(&elements.collect::<Result<Vec<_>>>()?, &state)?;
        state = next.carried;
        scanned.push(next.scanned);
    }
    Ok([state, stack_each(cx, &scanned, 0)?].concat())
}

/// Stacks the first values of all the rows, then the second ones, and so on.
pub(super) fn stack_each<'a>(
    cx: Cx<'a>,
    rows: &[Vec<Value<'a>>],
    axis: i64,
) -> Result<Vec<Value<'a>>> {
    let column = |index| rows.iter().map(|row: &Vec<_>| row[index]).collect::<Vec<_>>();
    (0..rows.first().map_or(0, Vec::len)).map(|index| cx.stack(&column(index), axis)).collect()
}
