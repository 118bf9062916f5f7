//! Ranks sentences by how close their meaning is to that of the first. README.md beside this file
//! says how to get the model.

use std::process::ExitCode;

use pellucid::Model;
use pellucid::ndarray::{Array2, Axis, Ix3};
use tokenizers::{Encoding, PaddingParams, Result, Tokenizer};

const USAGE: &str = "usage: similarity MODEL.onnx TOKENIZER.json QUERY SENTENCE...";

fn main() -> ExitCode {
    pellucid_examples::main(|arguments| {
        let [model, tokenizer, sentences @ ..] = arguments else { return Err(USAGE.into()) };
        let [_query, candidates @ ..] = sentences else { return Err(USAGE.into()) };
        let tokenizer =
            Tokenizer::from_file(tokenizer).map_err(|error| format!("{tokenizer}: {error}"))?;

        let vectors = embed(&Model::load(model)?, tokenizer, sentences)?;
        let cosines = vectors.dot(&vectors.row(0)).to_vec();
        for index in pellucid_examples::ranked(&cosines[1..]) {
            println!("{:6.3}  {}", cosines[1 + index], candidates[index]);
        }
        Ok(())
    })
}

/// A vector of length 1 for each sentence, along the mean of its tokens' vectors.
fn embed(model: &Model, mut tokenizer: Tokenizer, sentences: &[String]) -> Result<Array2<f32>> {
    let to_the_longest = PaddingParams::default();
    let encodings =
        tokenizer.with_padding(Some(to_the_longest)).encode_batch(sentences.to_vec(), true)?;
    let batch = |field: fn(&Encoding) -> &[u32]| {
        let shape = (encodings.len(), encodings[0].len());
        Array2::from_shape_fn(shape, |(row, token)| i64::from(field(&encodings[row])[token]))
    };
    let mask = batch(Encoding::get_attention_mask);

    let outputs = model.run(&[
        ("input_ids", &batch(Encoding::get_ids)),
        ("attention_mask", &mask),
        ("token_type_ids", &batch(Encoding::get_type_ids)),
    ])?;

    let tokens = outputs.array::<f32>("last_hidden_state")?.into_dimensionality::<Ix3>()?;
    let sums = (&tokens * &mask.mapv(|keep| keep as f32).insert_axis(Axis(2))).sum_axis(Axis(1));
    Ok(&sums / &sums.pow2().sum_axis(Axis(1)).sqrt().insert_axis(Axis(1)))
}
