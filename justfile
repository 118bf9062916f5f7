# `just` lists these. Whatever they download or generate goes under target/.

python := "target/venv/bin/python"
binary := "target/release/pellucid"

_list:
    @{{ just_executable() }} --list --unsorted

# Run the tests, which need only Rust
test *args:
    cargo test {{ args }}

# Run rustfmt, clippy, rustdoc, ruff and mypy
lint:
    scripts/lint

# Run the criterion benchmarks whose names match FILTER
bench filter="":
    cargo bench --workspace --bench '*' -- '{{ filter }}'

# Download and export the zoo's models, or all of them (6 GB of Python packages)
zoo *models: _venv
    {{ python }} scripts/zoo/export.py target/zoo {{ models }}

# Check the zoo's outputs, and time them beside ONNX Runtime: [MODEL ...] [--threads N] [--openvino]
compare *args: _venv _release
    {{ python }} scripts/zoo/compare.py target/zoo {{ binary }} {{ args }}

# Download the published zoo's models, or all of them: files as their makers ship them
published *models: _venv
    {{ python }} scripts/zoo/published.py target/published {{ models }}

# Check the published zoo's outputs, and time them beside ONNX Runtime: [MODEL ...] [--threads N]
compare-published *args: _venv _release
    {{ python }} scripts/zoo/compare.py target/published {{ binary }} {{ args }}

# Check zoo models, minilm by default, with each pass alone, each removed and at every tenth limit
switches *models: _venv _release
    {{ python }} scripts/zoo/switches.py target/zoo {{ binary }} {{ models }}

# Check that taps show the zoo's values and change no bit: [MODEL ...]
taps *models: _venv _release
    {{ python }} scripts/zoo/taps.py target/zoo {{ binary }} {{ models }}

# Check that diff and bisect raise no false alarm on the zoo, and find a 1% error: [MODEL ...]
hunts *models: _venv _release
    {{ python }} scripts/zoo/hunts.py target/zoo {{ binary }} {{ models }}

# Check diff --rank with ONNX Runtime's own quantizer and converter: [MODEL ...]
ranks *models: _venv _release
    {{ python }} scripts/zoo/ranks.py {{ binary }} {{ models }}

# Check diff --etrecord on networks that ExecuTorch runs
records: _venv _release
    {{ python }} scripts/zoo/records.py {{ binary }}

# Check the findings of inspect, and that times add up on both zoos
profiles: _venv _release
    {{ python }} scripts/zoo/profiles.py {{ binary }} target/zoo target/published

# Test the HTML report in headless Chromium, which must be installed: [MODEL INPUTS]
report *args: _release (zoo "minilm")
    scripts/report/run {{ binary }} {{ args }} --minilm target/zoo/minilm/model.onnx target/zoo/minilm/b1s128.in.npz

# Print what recording costs over a plain run, on minilm and resnet18
tap-cost threads="1": _release
    target/release/tap-cost {{ threads }}

# Open pellucid's dumps with ExecuTorch's stock Inspector (6 GB of Python packages)
interop:
    cargo build
    scripts/interop/run target/debug

# Measure how much slower the zoo's workloads, or those of one model, are without each pass
worth model="*": _release
    target/release/worth target/zoo/{{ model }}/*.in.npz

# Run ONNX's own operator tests
conformance: _release
    scripts/conformance/run {{ binary }}

# Export small networks of many families, and check each at several sizes: [NETWORK ...]
families *networks: _venv _release
    {{ python }} scripts/families/export.py target/families {{ networks }}
    scripts/families/check target/families {{ binary }}

# Export full-size models that are not in the zoo, check them and time them: [MODEL ...]
others *models: _venv _release
    {{ python }} scripts/zoo/others.py target/others {{ models }}
    {{ python }} scripts/zoo/compare.py target/others {{ binary }} {{ models }}

# Take more published models from their makers' packages, check them and time them: [MODEL ...]
shipped *models: _venv _release
    {{ python }} scripts/zoo/shipped.py target/shipped {{ models }}
    {{ python }} scripts/zoo/compare.py target/shipped {{ binary }} {{ models }}

# Time models that each isolate one cost: narrow weights, loops, subnormal numbers: [MODEL ...]
synthetic *models: _venv _release
    {{ python }} scripts/zoo/synthetic.py target/synthetic {{ models }}
    {{ python }} scripts/zoo/compare.py target/synthetic {{ binary }} {{ models }}

# Time the 4-bit SmolLM2 beside ONNX Runtime and llama.cpp, which pip compiles: [--threads N ...]
llama *args: _release (published "smollm2_q4")
    {{ python }} -m pip install --quiet gguf llama-cpp-python
    {{ python }} scripts/zoo/llama.py target/published {{ binary }} {{ args }}

# Check .pt2 models against eager PyTorch at every node, and time their ONNX twins: [MODEL ...]
pt2 *args: _venv _release
    {{ python }} scripts/zoo/pt2.py target/pt2 {{ binary }} {{ args }}

# Run PyTorch's own operator samples, drawn with SEED, and a sweep of interpolate
pytorch seed="0": _venv _release
    {{ python }} scripts/pytorch/check {{ binary }} {{ seed }}

# Check that SmolLM2 with a static cache generates eager PyTorch's tokens, and copies no cache
pytorch-generate: _venv
    {{ python }} -m pip install --quiet ./crates/python
    {{ python }} scripts/pytorch/generate.py target/pt2/smollm2_static

# Try COUNT seeds of a TARGET: graphs, onnx, pt2, text, tensor-files or dumps
fuzz target count: _release
    target/release/fuzz {{ target }} {{ count }}

# Show memory over 100,000 runs on 8 threads, over 1,000 loads and drops, and after a huge input
load: _release
    target/release/load

# Build the Python wheel, and run its tests and mypy
python-check:
    crates/python/check

# The same, with the tests that need PyTorch and Ray (6 GB of Python packages)
python-all:
    crates/python/check --all

# Run C, C++ and Rust clients of ONNX Runtime on libpellucid_ort.so: MiniLM, also under valgrind
c-clients: _release (zoo "minilm")
    VALGRIND=1 scripts/c/run target/release target/zoo/minilm/model.onnx target/zoo/minilm/b1s16.in.npz target/zoo/minilm/b1s16.out.npz

# Build the manylinux wheel in target/wheel, and try its command in a new environment
wheel:
    test -e target/python-venv/bin/pip || python3 -m venv target/python-venv
    target/python-venv/bin/pip install --quiet --requirement crates/python/requirements.txt
    rm -rf target/wheel
    target/python-venv/bin/maturin build --release --locked --manifest-path crates/python/Cargo.toml --out target/wheel
    PATH="$PWD/target/python-venv/bin:$PATH" crates/python/check-wheel target/wheel/*.whl

# Run fastembed, optimum, onnx-asr, rapidocr and piper on both engines (6 GB of Python packages): [PROGRAM ...]
libraries *programs: wheel
    scripts/libraries/run target/wheel/*.whl {{ programs }}

# Run the tests and ONNX's operator tests for aarch64 under QEMU, or only `cargo test ARGS`
arm *args:
    scripts/platforms/arm {{ args }}

# Type-check the workspace and its tests for macOS and Windows
check-platforms:
    scripts/platforms/check

_release:
    cargo build --release

_venv:
    test -e {{ python }} || python3 -m venv target/venv
    {{ python }} -m pip install --quiet --requirement scripts/zoo/requirements.txt
