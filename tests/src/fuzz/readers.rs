//! Damaged tensor files, dumps and text of the core graph.

use std::fs;

use pellucid::{DType, Level, Model, Run, Tensors, Tracer};
use pellucid_inspect::{InspectError, Inspector};
use pellucid_ir::Program;
use prost::Message;

use super::{damage, files, fuzz, in_repository, keep, limits, read, refused};

pub fn tensor_files(count: u64) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    fuzz("tensor files", count, |dice| {
        let shape: Vec<_> = (0..dice.range(0..=3)).map(|_| dice.range(0..=4)).collect();
        let (dtype, kind) = (dice.pick(DType::ALL), dice.word("npy npz safetensors pb"));
        let (tensor, path) =
            (dice.tensor(dtype, &shape, true), folder.path().join(format!("x.{kind}")));
        let names = &["first", "second"][..if kind == "npy" { 1 } else { 2 }];
        let tensors: Tensors = names.iter().map(|&name| (name, tensor.clone())).collect();
        let mut bytes = match kind {
            "pb" => pellucid_onnx::write_tensor("first", &tensor),
            _ if tensors.write(&path).is_ok() => read(&path),
            _ => return Ok("not a dtype of the format"),
        };
        match kind {
            _ if dice.chance(0.4) => damage::bytes(&mut bytes, dice),
            "npz" => {
                bytes = damage::member(&bytes, dice, |_| 1, header).map_err(|e| e.to_string())?
            }
            "pb" => {
                let mut message = Message::decode(&bytes[..]).map_err(|error| error.to_string())?;
                super::onnx::tensor(&mut message, dice);
                bytes = message.encode_to_vec();
            }
            _ => header(&mut bytes, dice),
        }
        keep(&bytes);
        fs::write(&path, bytes).map_err(|error| error.to_string())?;
        match Tensors::read_with(&path, &limits()) {
            Ok(tensors) => tensors.tensors().iter().for_each(|tensor| drop(tensor.to_f64())),
            Err(error) => return refused("refused", error),
        }
        Ok("read")
    });
}

/// Damages the text at the start of an .npy or .safetensors file, and mends its stated length.
fn header(bytes: &mut Vec<u8>, dice: &mut crate::dice::Dice) {
    let (at, start) = if bytes.starts_with(b"\x93NUMPY") { (8, 10) } else { (0, 8) };
    let end = start + usize::from(u16::from_le_bytes([bytes[at], bytes[at + 1]]));
    let mut text = bytes[start..end].to_vec();
    damage::text(&mut text, dice);
    bytes[at..at + 2].copy_from_slice(&(text.len() as u16).to_le_bytes());
    bytes.splice(start..end, text);
}

/// Goes on to all that the inspector makes of a dump.
pub fn dumps(count: u64) {
    let foreign = files(&in_repository("crates/etdump/tests/fixtures"), "etdp");
    let pair = |path: &std::path::PathBuf| {
        Some([read(path), fs::read(path.with_file_name("debug.bin")).ok()?])
    };
    let foreign: Vec<_> = foreign.iter().filter_map(pair).collect();
    let folder = tempfile::tempdir().expect("a temporary folder");
    let [dump, buffer, trace] =
        ["run.etdp", "debug.bin", "trace.json"].map(|x| folder.path().join(x));
    own_dump().and_then(|mut own| own.save_with_buffer(&dump, &buffer)).expect("a dump");
    let own = [read(&dump), read(&buffer)];
    fuzz("dumps", count, |dice| {
        let [mut bytes, mut data] = if dice.flag() { own.clone() } else { dice.pick(&foreign) };
        match dice.range(0..=9) {
            0 => damage::bytes(&mut data, dice),
            1..=3 => digits(&mut bytes, dice),
            _ => damage::bytes(&mut bytes, dice),
        }
        keep(&bytes);
        fs::write(&dump, bytes).and(fs::write(&buffer, data)).map_err(|error| error.to_string())?;
        let Ok(inspector) = Inspector::open_with_buffer(&dump, &buffer) else {
            return Ok("refused");
        };
        let inspect = || -> Result<_, InspectError> {
            inspector.save_trace(&trace)?;
            let summary = inspector.summary()?;
            Ok((summary.to_text(&Default::default()), summary.to_html(), inspector.tensors()?))
        };
        Ok(inspect().map_or("opened", |_| "inspected"))
    });
}

/// Changes digits in place, so that the manifest's text is damaged and its offsets are not.
fn digits(bytes: &mut [u8], dice: &mut crate::dice::Dice) {
    let digits: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at].is_ascii_digit()).collect();
    for _ in 0..dice.range(1..=4).min(digits.len()) {
        bytes[dice.pick(&digits)] = dice.range(b'0'..=b'9');
    }
}

fn own_dump() -> pellucid::Result<Tracer> {
    let model = Model::load(in_repository("examples/digits/model.onnx"))?;
    let image = Tensors::read(in_repository("examples/digits/input.npy"))?;
    let mut tracer = Tracer::new(Level::Intermediates);
    model.run_with(&[("image", &image.tensors()[0])], Run::traced(&mut tracer))?;
    Ok(tracer)
}

/// What parses must verify or be refused, and must print as text that parses.
pub fn text(count: u64) {
    let paths = ["crates/ir/tests", "crates/passes/tests"].map(|x| files(&in_repository(x), "txt"));
    let texts = paths.concat().into_iter().map(|path| String::from_utf8(read(path)).expect("text"));
    let graphs = |text: String| -> Vec<String> {
        let is_graph = |line: &&str| {
            !line.starts_with("fires: ")
                && !line.starts_with("declines: ")
                && !line.starts_with("with: ")
        };
        let body = |case: &str| case.lines().filter(is_graph).collect::<Vec<_>>().join("\n");
        text.split("== ").map(body).filter(|body| body.contains("return")).collect()
    };
    let samples: Vec<_> = texts.flat_map(graphs).collect();
    fuzz("text", count, |dice| {
        let mut bytes = dice.pick(&samples).into_bytes();
        if dice.chance(0.8) {
            damage::text(&mut bytes, dice)
        } else {
            damage::bytes(&mut bytes, dice)
        }
        keep(&bytes);
        let Ok(program) = String::from_utf8_lossy(&bytes).parse::<Program>() else {
            return Ok("refused");
        };
        if pellucid_ir::verify(&program).is_err() {
            return Ok("parsed");
        }
        let printed = program.to_string();
        printed
            .parse::<Program>()
            .map(|_| "verified")
            .map_err(|error| format!("{error} in\n{printed}"))
    });
}
