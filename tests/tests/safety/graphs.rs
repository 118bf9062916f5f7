#[test]
fn random_graphs_match_the_reference() {
    pellucid_tests::graphs::compare(40);
}
