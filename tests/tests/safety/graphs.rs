use pellucid_tests::graphs::{self, Tally};
use pellucid_tests::seeds::try_seeds;

#[test]
fn random_graphs_match_the_reference() {
    let mut tally = Tally::default();
    try_seeds("graphs", 40, |seed| graphs::test(seed, &mut tally));
    eprintln!("{tally}");
}
