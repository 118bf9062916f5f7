//! A language model gives one answer, however its prompt is split and whoever shares its batch.

use pellucid::{DType, Dim, Graph, GraphBuilder, Isa, Model, Options, Tensor, Tensors, Value};
use pellucid_tests::dice::Dice;

const LAYERS: usize = 2;
const WIDTH: usize = 96;
const HEAD: usize = 16;
const SHARED_HEADS: usize = 2;
const WORDS: usize = 50;
/// More than a block of keys.
const LONGEST: usize = 300;

struct Net {
    graph: GraphBuilder,
    dice: Dice,
    accuracy: i64,
}

impl Net {
    fn floats(&mut self, shape: &[usize], largest: f64) -> Value {
        self.graph.constant(self.dice.uniform(DType::F32, shape, -largest..=largest))
    }

    fn linear(&mut self, x: Value, n: usize) -> Value {
        let levels = self.dice.uniform(DType::U8, &[n, WIDTH / 32, 16], 0.0..=255.0);
        let inputs = [x, self.graph.constant(levels), self.floats(&[n, WIDTH / 32], 0.05)];
        let node = self.graph.node("MatMulNBits", inputs).domain("com.microsoft", 1);
        let node =
            node.attribute("K", WIDTH as i64).attribute("N", n as i64).attribute("block_size", 32);
        node.attribute("accuracy_level", self.accuracy).output()
    }

    fn norm(&mut self, x: Value) -> Value {
        let gain = self.floats(&[WIDTH], 1.0);
        self.graph.op("RMSNormalization", [x, gain])
    }
}

fn decoder(accuracy: i64) -> Graph {
    let mut net = Net { graph: GraphBuilder::new(), dice: Dice::new(1), accuracy };
    let tokens = net.graph.input("tokens", DType::I64, ["batch", "new"]);
    let lasts = net.graph.input("lasts", DType::I32, ["batch"]);
    let total = net.graph.input("total", DType::I32, [1]);
    let [cos, sin] = [(); 2].map(|()| net.floats(&[LONGEST, HEAD / 2], 1.0));
    let table = net.floats(&[WORDS, WIDTH], 1.0);
    let (mut x, mut outputs) = (net.graph.op("Gather", [table, tokens]), Vec::new());
    for layer in 0..LAYERS {
        let [keys, values] = ["k", "v"].map(|part| {
            let shape = [Dim::from("batch"), SHARED_HEADS.into(), "seen".into(), HEAD.into()];
            net.graph.input(&format!("past_{part}{layer}"), DType::F32, shape)
        });
        let normal = net.norm(x);
        let packed = Some(net.linear(normal, WIDTH + 2 * SHARED_HEADS * HEAD));
        let inputs = [packed, None, None]
            .into_iter()
            .chain([keys, values, lasts, total, cos, sin].map(Some));
        let node = net.graph.node("GroupQueryAttention", inputs).domain("com.microsoft", 1);
        let node = node
            .attribute("num_heads", (WIDTH / HEAD) as i64)
            .attribute("kv_num_heads", SHARED_HEADS as i64);
        let window = if layer == 0 { -1 } else { 70 };
        let results =
            node.attribute("do_rotary", 1).attribute("local_window_size", window).outputs(3);
        outputs.extend([(format!("k{layer}"), results[1]), (format!("v{layer}"), results[2])]);
        let projected = net.linear(results[0], WIDTH);
        let gate = net.graph.op("Sigmoid", [projected]);
        let gated = net.graph.op("Mul", [projected, gate]);
        x = net.graph.op("Add", [x, gated]);
    }
    let normal = net.norm(x);
    outputs.push(("logits".into(), net.linear(normal, WORDS)));
    net.graph.finish(outputs.iter().map(|(name, value)| (name.as_str(), *value))).unwrap()
}

/// The bits of the logits of the last prompt, when all are fed in pieces that end at `ends`.
fn logits(model: &Model, prompts: &[&[i64]], ends: &[usize]) -> Vec<u8> {
    let caches: Vec<_> =
        (0..LAYERS).flat_map(|layer| ["k", "v"].map(|part| format!("{part}{layer}"))).collect();
    let mut decoder =
        model.decoder(caches.iter().map(|cache| (cache, format!("past_{cache}")))).unwrap();
    let (batch, mut start, mut bits) = (prompts.len(), 0, Vec::new());
    for &end in ends {
        let tokens = prompts.iter().flat_map(|prompt| &prompt[start..end]).copied().collect();
        let mut feed = vec![
            ("tokens".to_owned(), Tensor::new(&[batch, end - start], tokens).unwrap()),
            ("lasts".to_owned(), Tensor::vector(vec![end as i32 - 1; batch])),
            ("total".to_owned(), Tensor::vector(vec![end as i32])),
        ];
        let empty = Tensor::new(&[batch, SHARED_HEADS, 0, HEAD], Vec::<f32>::new()).unwrap();
        feed.extend(
            caches
                .iter()
                .filter(|_| start == 0)
                .map(|cache| (format!("past_{cache}"), empty.clone())),
        );
        let outputs = decoder.step(&Tensors::from_iter(feed).as_inputs()).unwrap();
        let all = outputs.get("logits").unwrap().bytes();
        bits.extend(&all[all.len() / batch * (batch - 1)..]);
        start = end;
    }
    bits
}

#[test]
fn logits_depend_on_neither_pieces_nor_batch_nor_threads_nor_fused_instruction_set() {
    let mut dice = Dice::new(2);
    let prompts = [(); 3]
        .map(|()| (0..LONGEST).map(|_| dice.range(0..=WORDS as i64 - 1)).collect::<Vec<_>>());
    let prompts = prompts.each_ref().map(Vec::as_slice);
    for accuracy in [0, 4] {
        let (graph, mut whole) = (decoder(accuracy), None);
        for isa in [Isa::Neon, Isa::Avx2, Isa::Avx512, Isa::Amx]
            .into_iter()
            .filter(|isa| isa.is_available())
        {
            let model =
                Model::new(&graph, &Options::new().isa(isa).threads(dice.range(1..=3))).unwrap();
            let whole = whole.get_or_insert_with(|| logits(&model, &prompts[2..], &[LONGEST]));
            assert!(
                whole
                    .chunks(4)
                    .all(|bits| f32::from_le_bytes(bits.try_into().unwrap()).is_finite())
            );
            for _ in 0..3 {
                let mut ends = vec![0];
                while let Some(&last) = ends.last().filter(|&&last| last < LONGEST) {
                    let longest = dice.pick(&[1, 3, 40, 200]);
                    ends.push(LONGEST.min(last + dice.range(1..=longest)));
                }
                let batch = &prompts[dice.range(0..=2)..];
                assert!(
                    logits(&model, batch, &ends[1..]) == *whole,
                    "{isa}, level {accuracy}, {ends:?}"
                );
            }
        }
    }
}
