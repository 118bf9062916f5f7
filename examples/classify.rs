//! Names what a JPEG or PNG picture shows, with a model that was trained on ImageNet. README.md
//! beside this file says how to get one.

use std::process::ExitCode;

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};
use pellucid::Model;
use pellucid::ndarray::Array4;
use pellucid_examples::{Result, ranked};

const USAGE: &str = "usage: classify MODEL.onnx LABELS.json PICTURE";
const SIDE: u32 = 224;
const SHOWN: usize = 5;

/// Of the red, green and blue of ImageNet's pictures.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

fn main() -> ExitCode {
    pellucid_examples::main(|arguments| {
        let [model, labels, picture] = arguments else { return Err(USAGE.into()) };
        let labels = read_labels(labels).map_err(|error| format!("{labels}: {error}"))?;
        let pixels = read_pixels(picture).map_err(|error| format!("{picture}: {error}"))?;

        let outputs = Model::load(model)?.run(&[("image", &pixels)])?;

        let logits = outputs.array::<f32>("logits")?;
        let odds = (&logits - logits.fold(f32::MIN, |most, logit| logit.max(most))).exp();
        let percents: Vec<_> = (100.0 / odds.sum() * odds).into_iter().collect();
        for class in ranked(&percents).into_iter().take(SHOWN) {
            let label = labels[class.to_string()].as_str().ok_or("a class has no label")?;
            println!("{:5.1}%  {label}", percents[class]);
        }
        Ok(())
    })
}

/// The `id2label` of a Hugging Face `config.json`.
fn read_labels(path: &str) -> Result<serde_json::Value> {
    let config: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
    Ok(config.get("id2label").ok_or("expected the field id2label")?.clone())
}

/// The square in the middle of the picture, upright, as `[1, 3, SIDE, SIDE]`.
fn read_pixels(path: &str) -> Result<Array4<f32>> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let square = picture.resize_to_fill(SIDE, SIDE, FilterType::CatmullRom).into_rgb32f();
    Ok(Array4::from_shape_fn((1, 3, SIDE as usize, SIDE as usize), |(_, colour, y, x)| {
        (square[(x as u32, y as u32)][colour] - MEAN[colour]) / DEVIATION[colour]
    }))
}
