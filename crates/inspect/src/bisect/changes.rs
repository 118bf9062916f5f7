//! What a rewrite changed in a graph's text.

use std::collections::HashMap;

use itertools::Itertools;

/// The lines of each text that the other does not have, with those that read them.
pub fn changed_lines(graphs: [&str; 2]) -> [Vec<String>; 2] {
    let keyed = graphs.map(keyed_lines);
    [[0, 1], [1, 0]].map(|[own, other]| {
        let mut others = keyed[other].iter().map(|(key, _)| key).counts();
        let mut is_matched =
            |key| others.get_mut(key).filter(|n| **n > 0).map(|n| *n -= 1).is_some();
        let changed = keyed[own].iter().filter(|(key, _)| !is_matched(key));
        changed.map(|(_, line)| line.trim().to_owned()).collect()
    })
}

/// A rewrite renumbers all later nodes, so a line goes by its words and those of its operands.
fn keyed_lines(graph: &str) -> Vec<(String, &str)> {
    let (mut definitions, mut inputs) = (HashMap::new(), 0);
    let lines = graph.lines().filter(|line| !line.trim_start().starts_with('#'));
    let keyed = lines.map(|line| {
        // Each subgraph numbers its own nodes.
        let depth = line.len() - line.trim_start().len();
        let mut parts = line.trim_start().split('%');
        let (mut words, mut numbers) = (parts.next().unwrap_or_default().to_owned(), Vec::new());
        let defines = words.is_empty();
        for part in parts {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
            numbers.push(&part[..part.len() - rest.len()]);
            words += rest;
        }
        // Nothing else tells the inputs of a subgraph apart.
        if words.contains("= input") {
            inputs += 1;
            words += &inputs.to_string();
        }
        let (own, operands) = numbers.split_at(usize::from(defines).min(numbers.len()));
        let operands = operands.iter().filter_map(|&number| definitions.get(&(depth, number)));
        let key = format!("{words}\n{}", operands.format("\n"));
        definitions.extend(own.first().map(|&number| ((depth, number), words)));
        (key, line)
    });
    keyed.collect()
}
