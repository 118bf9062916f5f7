//! Counting the n-grams in sequences of token numbers.

use std::collections::HashMap;

use pellucid_tensor::{DType, Tensor};

use super::movement::expect_len;
use super::{Operator, one};
use crate::call::{Call, required};
use crate::error::{Result, ensure, invalid};
use crate::layout::{divide, size, with_len};
use crate::number::tensor;

const ATTRIBUTES: &str = "max_gram_length max_skip_count min_gram_length mode ngram_counts \
    ngram_indexes pool_int64s weights";

pub const OPERATORS: &[Operator] = &[one("TfIdfVectorizer", 1, ATTRIBUTES, vectorize)];

fn sizes(call: &Call, name: &str) -> Result<Vec<usize>> {
    required(name, call.ints(name)?)?.iter().copied().map(size).collect()
}

/// The known n-grams, each with its column in the output.
fn vocabulary<'a>(call: &Call<'a>) -> Result<HashMap<&'a [i64], usize>> {
    let pool = required("pool_int64s", call.ints("pool_int64s")?)?;
    let bounds = [sizes(call, "ngram_counts")?, vec![pool.len()]].concat();
    let mut grams = Vec::new();
    for (bounds, len) in bounds.windows(2).zip(1..) {
        let part = pool.get(bounds[0]..bounds[1]);
        let part = part.ok_or_else(|| invalid!("expected ngram_counts to rise within the pool"))?;
        divide(part.len(), len)?;
        grams.extend(part.chunks(len));
    }
    let columns = sizes(call, "ngram_indexes")?;
    expect_len("ngram_indexes", &columns, grams.len())?;
    Ok(grams.into_iter().zip(columns).collect())
}

fn vectorize(call: &Call) -> Result<Tensor> {
    let shape = call.input(0)?.shape();
    ensure!(matches!(shape.len(), 1 | 2), "expected rows of tokens, found shape {shape:?}");
    let vocabulary = vocabulary(call)?;
    let width = vocabulary.values().max().map_or(0, |last| last + 1);
    let known = vocabulary.keys().map(|gram| gram.len()).max().unwrap_or(0);
    let lens = call.positive("min_gram_length", None)?
        ..=call.positive("max_gram_length", None)?.min(known);
    let skips = size(call.required_int("max_skip_count")?)?;
    let mode = call.choice("mode", &["TF", "IDF", "TFIDF"])?;
    let weights = call.node.attributes.floats("weights")?;
    weights.map_or(Ok(()), |weights| expect_len("weights", weights, width))?;
    let axis = shape.len() - 1;
    let values =
        call.map_lanes(&call.integers(0)?, shape, axis, width, &mut |tokens, counts| {
            counts.fill(0.0);
            for len in lens.clone() {
                for step in 1..=if len == 1 { 1 } else { tokens.len().min(skips + 1) } {
                    for span in tokens.windows((len - 1) * step + 1) {
                        let gram: Vec<_> = span.iter().step_by(step).copied().collect();
                        vocabulary.get(&*gram).inspect(|&&column| counts[column] += 1.0);
                    }
                }
            }
            for (column, count) in counts.iter_mut().enumerate().filter(|_| mode != "TF") {
                let weight = weights.map_or(1.0, |weights| weights[column].into());
                *count = weight * if mode == "IDF" { f64::min(*count, 1.0) } else { *count };
            }
        })?;
    tensor(DType::F32, &with_len(shape, axis, width), &values)
}
