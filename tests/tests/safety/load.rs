use pellucid::{Model, Options};
use pellucid_tests::load::{self, Requests};

#[test]
fn threads_that_share_a_model_get_the_bits_of_one_alone() {
    let graph = load::graph().unwrap();
    // Being lazy, the model is also compiled by threads that race.
    let model = Model::new(&graph, &Options::new().threads(2).lazy(true)).unwrap();
    assert_eq!(Requests::new(&graph, 12).unwrap().serve_together(&model, 400, 0), 0);
    assert_eq!(model.compilations(), 1);
}
