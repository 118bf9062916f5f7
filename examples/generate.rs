//! Continues a text with a language model whose key-value cache stays in place. README.md beside
//! this file says how to get the model.

use std::io::{Write, stdout};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use pellucid::ndarray::{Array2, ArrayD};
use pellucid::{DType, Dim, Model, Port, Tensor, Tensors};
use tokenizers::{Result, Tokenizer};

const USAGE: &str = "usage: generate MODEL.onnx TOKENIZER.json TOKENS PROMPT";

fn main() -> ExitCode {
    pellucid_examples::main(|arguments| {
        let [model, tokenizer, most, prompt] = arguments else { return Err(USAGE.into()) };
        let most = most.parse().map_err(|error| format!("TOKENS: {error}"))?;
        let tokenizer =
            Tokenizer::from_file(tokenizer).map_err(|error| format!("{tokenizer}: {error}"))?;
        generate(Path::new(model), &tokenizer, prompt, most)
    })
}

/// Prints the likeliest next token, until that is a special one or there have been `most`.
fn generate(path: &Path, tokenizer: &Tokenizer, prompt: &str, most: usize) -> Result<()> {
    let model = Model::load(path)?;
    let mut new = tokenizer.encode(prompt, true)?.get_ids().to_vec();
    if new.is_empty() {
        return Err("expected a prompt, found no token".into());
    }
    let pasts = || model.inputs().iter().filter(|port| port.name.starts_with("past"));
    let presents = model.outputs().iter().filter(|port| port.name.starts_with("present"));
    let mut decoder = model.decoder(presents.zip(pasts()).map(|(o, i)| (&o.name, &i.name)))?;
    let empty = pasts().map(|port| Ok((&port.name, empty_cache(port, path)?)));
    let empty = empty.collect::<Result<Tensors>>()?;
    let takes_positions = model.inputs().iter().any(|port| port.name == "position_ids");

    let (mut text, start) = (tokenizer.decode_stream(true), Instant::now());
    let (mut seen, mut steps) = (0, 0);
    print!("{prompt}");
    while steps < most {
        let ids = Array2::from_shape_fn((1, new.len()), |(_, index)| i64::from(new[index]));
        let mask = Array2::<i64>::ones((1, seen + new.len()));
        let positions = Array2::from_shape_fn((1, new.len()), |(_, index)| (seen + index) as i64);
        // Only the first step is fed a cache; the decoder carries it from there on.
        let mut inputs = if steps == 0 { empty.as_inputs() } else { Vec::new() };
        inputs.push(("input_ids", &ids));
        inputs.push(("attention_mask", &mask));
        if takes_positions {
            inputs.push(("position_ids", &positions));
        }
        let outputs = decoder.step(&inputs)?;

        let logits = outputs.get("logits")?.cast(DType::F32);
        let logits = logits.array::<f32>()?;
        let last = logits.rows().into_iter().last().ok_or("expected logits, found none")?;
        let next = (0..last.len()).max_by(|&a, &b| last[a].total_cmp(&last[b])).unwrap_or(0) as u32;
        (seen, steps, new) = (seen + new.len(), steps + 1, vec![next]);
        if tokenizer.get_added_tokens_decoder().get(&next).is_some_and(|token| token.special) {
            break;
        }
        print!("{}", text.step(next)?.unwrap_or_default());
        stdout().flush()?;
    }
    println!();
    let (rate, compilations) = (steps as f64 / start.elapsed().as_secs_f64(), model.compilations());
    eprintln!("steps: {steps}, {rate:.1} a second; compilations: {compilations}");
    Ok(())
}

/// A cache is `[batch, heads, positions, size]`.
fn empty_cache(port: &Port, model: &Path) -> Result<Tensor> {
    let Some([_, Dim::Fixed(heads), _, size]) = port.shape.as_deref() else {
        return Err(format!("expected {:?} to be a cache of some heads", port.name).into());
    };
    let size = if let Dim::Fixed(size) = size { *size } else { head_size(model)? };
    let empty = Tensor::from(ArrayD::<f32>::zeros(vec![1, *heads, 0, size]));
    Ok(empty.cast(port.dtype.unwrap_or(DType::F32)))
}

/// ONNX Runtime GenAI's builder leaves it open in the model, and writes it beside that.
fn head_size(model: &Path) -> Result<usize> {
    let path = model.with_file_name("genai_config.json");
    let text = std::fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let config: serde_json::Value = serde_json::from_slice(&text)?;
    let size = config["model"]["decoder"]["head_size"].as_u64();
    Ok(size.ok_or_else(|| format!("{}: expected a head_size, found none", path.display()))?
        as usize)
}
