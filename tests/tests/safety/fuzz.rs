use pellucid_tests::fuzz;

#[test]
fn onnx() {
    fuzz::onnx(150);
}

#[test]
fn pt2() {
    fuzz::pt2(12);
}

#[test]
fn text() {
    fuzz::text(500);
}

#[test]
fn tensor_files() {
    fuzz::tensor_files(500);
}

#[test]
fn dumps() {
    fuzz::dumps(60);
}
